-- Slurm's cli_filter for dynamic MIG slices. mig-resolve wrote this file, and will write it again.
-- It turns --gres=gpu:SIZE:1 into the shards that a slice of that size counts for.
--
-- A site with a cli_filter.lua of its own keeps this file under another name, and calls it:
--
--   local mig = dofile("/etc/slurm/mig_cli_filter.lua")
--   function slurm_cli_pre_submit(options, pack_offset)
--       -- your own rules go here, where they still see the request as the user typed it
--       return mig.pre_submit(options)
--   end

-- Any other Type, such as that of a fixed slice, passes unchanged.
local SHARDS = {
--SIZES--
}

local NEED_A_GPU = {
    {"mem-per-gpu", "--mem"},
    {"cpus-per-gpu", "--cpus-per-task"},
    {"ntasks-per-gpu", "--ntasks-per-node"},
}

-- Slurm gives a number of 0 or less for some options that are not set.
local function is_set(value)
    return value ~= nil and value ~= "" and value ~= "unset" and (tonumber(value) or 1) > 0
end

-- The items of "gres/gpu:1g.10gb:1,nic" or, with the prefix "gpu:", those of --gpus=1g.10gb:1.
local function parse(option, value, prefix)
    local items = {}
    for text in (value or ""):gmatch("[^,]+") do
        local rest = (prefix .. text):gsub("^gres[/:]", "")
        local head, count = rest:match("^(.-)[:=](%d+)$")
        local name, kind = (head or rest):match("^([^:]*):?(.*)$")
        items[#items + 1] = {option = option, text = text, name = name, kind = kind, count = tonumber(count) or 1}
    end
    return items
end

local function requests_in(options)
    local requests = {}
    for _, option in ipairs({"gres", "gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket", "tres-per-task"}) do
        for _, item in ipairs(parse(option, options[option], option:match("^gpus") and "gpu:" or "")) do
            requests[#requests + 1] = item
        end
    end
    return requests
end

local function is_step(options)
    return options["type"] == "srun" and is_set(options["jobid"])
end

-- Nil unless the user asked for a number of nodes, and not for a range.
local function node_count(options)
    local least, most = (options["nodes"] or ""):match("^(%d+)%-?(%d*)$")
    return (most == "" or most == least) and tonumber(least) or nil
end

-- A step inherits its job's number of nodes, but uses no more nodes than it has tasks.
local function is_one_on_each_node(options, request)
    if request.option ~= "gpus" then
        return request.count == 1
    end
    local nodes = node_count(options) or 1
    return request.count == nodes
        or is_step(options) and request.count < nodes and request.count == tonumber(options["ntasks"])
end

local function is_per_node_or_job(request)
    return request.option == "gres" or request.option == "gpus" or request.option == "gpus-per-node"
end

local function why_not(options, slice, others)
    local how = "use --gres=gpu:" .. slice.kind .. ":1"
    if not is_per_node_or_job(slice) then
        return "cannot be had with --" .. slice.option .. "; " .. how
    elseif not is_one_on_each_node(options, slice) then
        return "is made for each job, one on each node; " .. how .. " or a larger size, and --nodes for more"
    elseif others > 0 then
        return "cannot be combined with other GPUs or shards; " .. how .. " alone"
    elseif is_set(options["exclusive"]) and options["exclusive"] ~= "oversubscribe" and not is_step(options) then
        return "shares its GPU and node with other jobs; leave out --exclusive"
    end
    for _, pair in ipairs(NEED_A_GPU) do
        if is_set(options[pair[1]]) then
            return "does not count as a GPU for --" .. pair[1] .. "; use " .. pair[2]
        end
    end
end

-- Put `gres` in the place of one request. Slurm cannot unset an option, but ignores an empty one.
local function rewrite(options, requests, replaced, gres)
    for _, request in ipairs(requests) do
        if request.option == "gres" and request ~= replaced then
            gres = gres .. "," .. request.text
        end
    end
    if replaced.option ~= "gres" then
        options[replaced.option] = ""
    end
    if replaced.option == "gpus" and not node_count(options) then
        options["nodes"] = "1"
    end
    options["gres"] = gres
end

-- SLURM_SHARDS_ON_NODE alone proves nothing: it may be inherited from the job that submitted this one.
local function shards_of_jobs_slice(options)
    local file = is_step(options) and io.open("/run/slurm-mig-prolog/job-" .. options["jobid"] .. ".devices")
    return file and file:close() and os.getenv("SLURM_SHARDS_ON_NODE")
end

local function pre_submit(options)
    local requests, slice, gpus = requests_in(options), nil, {}
    for _, request in ipairs(requests) do
        if (request.name == "gpu" or request.name == "shard" or request.name == "mps") and request.count > 0 then
            gpus[#gpus + 1] = request
            slice = request.name == "gpu" and SHARDS[request.kind] and request or slice
        end
    end
    if slice then
        local reason = why_not(options, slice, #gpus - 1)
        if reason then
            slurm.log_error("%s", "a " .. slice.kind .. " slice " .. reason)
            return slurm.ERROR
        end
        rewrite(options, requests, slice, "shard:" .. SHARDS[slice.kind] .. ",migsize:" .. slice.kind .. ":1")
        return slurm.SUCCESS
    end

    -- "srun --gpus=1" in a job that has a slice means that slice.
    local held, only = shards_of_jobs_slice(options), #gpus == 1 and gpus[1]
    if held and only and only.name == "gpu" and only.kind == "" then
        if not (is_per_node_or_job(only) and is_one_on_each_node(options, only)) then
            slurm.log_error("%s", "this job has one slice on each node, which its tasks share; leave out --" .. only.option)
            return slurm.ERROR
        end
        rewrite(options, requests, only, "shard:" .. held)
    end
    return slurm.SUCCESS
end

local function succeed()
    return slurm.SUCCESS
end

-- Slurm needs all three. A site's own are left as they are.
slurm_cli_setup_defaults = slurm_cli_setup_defaults or succeed
slurm_cli_pre_submit = slurm_cli_pre_submit or pre_submit
slurm_cli_post_submit = slurm_cli_post_submit or succeed

return {pre_submit = pre_submit}
