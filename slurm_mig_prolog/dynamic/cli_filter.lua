-- Slurm's cli_filter for dynamic MIG slices. mig-resolve wrote this file, and will write it again.
-- It turns --gres=gpu:SIZE:1 into the shards that a slice of that size counts for.
-- For a GPU without a size it runs sinfo, and for a step that names a GPU it may run squeue.
--
-- A site with a cli_filter.lua of its own keeps this file under another name, and calls it:
--
--   local mig = dofile("/etc/slurm/mig_cli_filter.lua")
--   function slurm_cli_pre_submit(options, pack_offset)
--       -- your own rules go here, where they still see the request as the user typed it
--       return mig.pre_submit(options, pack_offset)
--   end

-- Any other Type, such as that of a fixed slice, passes unchanged.
local SHARDS = {
--SIZES--
}

-- A name that fixed slices had, and the size that has taken their place.
local ALIASES = {
--ALIASES--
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
        kind = name == "gpu" and ALIASES[kind] or kind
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

-- Empty if the command fails. These variables would change what sinfo and squeue list.
local function output_of(command)
    local pipe = io.popen("unset $(env | grep -Eo '^S(INFO|QUEUE)_[A-Z_]+'); " .. command .. " 2>/dev/null")
    if not pipe then
        return ""
    end
    local text = pipe:read("*a")
    pipe:close()
    return text or ""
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

local function is_gpu(request)
    return (request.name == "gpu" or request.name == "shard" or request.name == "mps") and request.count > 0
end

local function is_dynamic_gpu(kind)
    return next(SHARDS) and kind:match("^dynamic%d+$")
end

local function is_per_node_or_job(request)
    return request.option == "gres" or request.option == "gpus" or request.option == "gpus-per-node"
end

local function why_not(options, size, gpus)
    local how = "use --gres=gpu:" .. (size and size .. ":" or "") .. "1"
    local named_by = {}
    for _, request in ipairs(gpus) do
        if request.name ~= "gpu" or (request.kind ~= size and request.kind ~= "") then
            return "cannot be combined with other GPUs or shards; " .. how .. " alone"
        elseif not is_per_node_or_job(request) then
            return "is shared by the job's tasks on its node; leave out --" .. request.option .. ", and " .. how
        elseif named_by[request.option] or not is_one_on_each_node(options, request) then
            return "is made for each job, one on each node; " .. how .. ", and --nodes for more"
        end
        named_by[request.option] = true
    end
    if is_set(options["exclusive"]) and options["exclusive"] ~= "oversubscribe" and not is_step(options) then
        return "shares its GPU and node with other jobs; leave out --exclusive"
    elseif is_set(options["gpu-freq"]) then
        return "shares its GPU's clock with other jobs; leave out --gpu-freq"
    end
    for _, pair in ipairs(NEED_A_GPU) do
        if is_set(options[pair[1]]) then
            return "does not count as a GPU for --" .. pair[1] .. "; use " .. pair[2]
        end
    end
end

-- Put `gres` in the place of all requests for GPUs. Slurm cannot unset an option, but ignores an empty one.
local function rewrite(options, requests, gres)
    for _, request in ipairs(requests) do
        if not is_gpu(request) then
            gres = gres .. (request.option == "gres" and "," .. request.text or "")
        elseif request.option ~= "gres" then
            options[request.option] = ""
        end
        if is_gpu(request) and request.option == "gpus" and not node_count(options) then
            options["nodes"] = "1"
        end
    end
    options["gres"] = gres
end

-- The whole card's size, if the job can land on no GPU but a dynamic one. A limit on shards then counts
-- a job that names no size. With cards of different sizes, the job takes a GPU, and not its shards.
local function only_whole_card(options)
    local asked, size = options["partition"], nil
    for partition, star, gres in output_of("sinfo -ah -o '%P %G'"):gmatch("([^%s*]+)(%*?) (%S+)") do
        if is_set(asked) and ("," .. asked .. ","):find("," .. partition .. ",", 1, true)
            or not is_set(asked) and star == "*" then
            local largest
            for kind in gres:gmatch("migsize:([^:]+):") do
                largest = (SHARDS[kind] or 0) > (SHARDS[largest] or 0) and kind or largest
            end
            for kind in ("," .. gres):gmatch(",gpu:([^:,(]*)") do
                if not (is_dynamic_gpu(kind) and largest) or (size or largest) ~= largest then
                    return nil
                end
                size = largest
            end
        end
    end
    return size
end

-- The --gres of a step's job, if that job has a dynamic slice; and the slice's size, if the job named it.
local function jobs_slice(options, pack_offset)
    local job = options["jobid"]
    if os.getenv("SLURM_HET_SIZE") then
        job = pack_offset and os.getenv(string.format("SLURM_JOB_ID_HET_GROUP_%d", pack_offset))
    elseif os.getenv("SLURMD_NODENAME") and job == os.getenv("SLURM_JOB_ID")
        and not os.getenv("SLURM_SHARDS_ON_NODE") then
        return nil -- The usual step on a fixed device need not ask slurmctld.
    end
    if not (job and job:match("^%d+$")) then
        return nil
    end
    local gres = output_of("squeue -ah -o 'id=%A %b' -j " .. job):match("id=" .. job .. " (%S+)") or ""
    local shards, size = gres:match("shard:(%d+)"), gres:match("migsize:([^:]+):")
    if shards and size then
        return "shard:" .. shards .. ",migsize:" .. size .. ":1", size
    end
    -- Without a size, only this file tells our shards from those that a site has on other nodes.
    local file = shards and io.open("/run/slurm-mig-prolog/job-" .. job .. ".devices")
    return file and file:close() and "shard:" .. shards
end

local function refuse(text)
    slurm.log_error("%s", text)
    return slurm.ERROR
end

local function pre_submit(options, pack_offset)
    local requests, size, gpus, untyped = requests_in(options), nil, {}, true
    for _, request in ipairs(requests) do
        if is_gpu(request) then
            gpus[#gpus + 1] = request
            size = request.name == "gpu" and SHARDS[request.kind] and request.kind or size
            untyped = untyped and request.name == "gpu" and request.kind == ""
            if request.name == "gpu" and is_dynamic_gpu(request.kind) and not is_step(options) then
                return refuse(request.kind .. " is no size; ask for one of those that mig-resolve avail lists")
            end
        end
    end
    untyped = untyped and (#gpus > 0 or is_set(options["ntasks-per-gpu"])) and next(SHARDS)

    local gres, held
    if is_step(options) and (size or untyped) then
        gres, held = jobs_slice(options, pack_offset)
    elseif untyped and not is_set(options["clusters"]) then
        size = only_whole_card(options)
    end
    if held and size and size ~= held then
        return refuse("this job has a " .. held .. " slice, which its steps use; leave out " .. size)
    end
    gres = size and "shard:" .. SHARDS[size] .. ",migsize:" .. size .. ":1" or gres
    if gres then
        local reason = why_not(options, size or held, gpus)
        if reason then
            return refuse("a " .. (size or held or "dynamic") .. " slice " .. reason)
        end
        rewrite(options, requests, gres)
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
