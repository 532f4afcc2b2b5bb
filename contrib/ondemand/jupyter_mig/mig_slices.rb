# frozen_string_literal: true

require "fileutils"
require "json" # for the templates
require "timeout"

# The cluster's slice sizes as a field of an Open OnDemand form, and the sbatch arguments for a choice.
module MigSlices
  # How the portal runs sinfo. %w[ssh login01 sinfo] works too.
  SINFO = %w[/usr/bin/sinfo].freeze
  # The partitions that sessions may use. With none named, all that sinfo shows the user.
  PARTITIONS = %w[].freeze
  # The Types to offer. With //, whole GPUs and slices with names of your own are offered too.
  OFFER = /\dg[._]?\d+gb/i.freeze

  WAIT_SECONDS = 2
  # OnDemand can render every app's form for a menu, so even a failure is remembered this long.
  KEEP_SECONDS = 15
  LAST_ANSWER = "~/.cache/ondemand-mig-slices"
  COLUMNS = %w[NodeList Partition Available StateComplete Gres GresUsed].freeze
  CLOSED = /down|drain|fail|inval|maint|reserved|respond/.freeze
  NO_GPU = "none"

  Size = Struct.new(:type, :partitions, :total, :free) do
    def gigabytes
      type[/\dg[._]?(\d+)gb/i, 1]&.to_i
    end

    def label(counted)
      facts = [gigabytes && "#{gigabytes} GB", counted && "#{free} of #{total} free"].select(&:itself)
      facts.empty? ? type : "#{type} (#{facts.join(', ')})"
    end
  end

  class << self
    # For a form's attributes.
    def field
      sizes, live = known
      help = "A slice is a part of a GPU that is yours alone. With none free, the session waits."
      help = "Slurm did not answer, so this list may be out of date or incomplete. Reload to try again." unless live
      options = sizes.map { |size| [size.label(live), size.type] } << ["No GPU", NO_GPU]
      { widget: "select", label: "GPU slice", help: help, options: options }
    end

    # For script.native. A browser can send any text, so the choice only ever selects one of Slurm's Types.
    def sbatch_arguments(choice)
      return [] if choice == NO_GPU

      size = known.first.find { |offered| offered.type == choice }
      raise ArgumentError, "That GPU slice is not on offer; reload the form and choose again." unless size

      ["--partition=#{size.partitions.join(',')}", "--gres=gpu:#{size.type}:1"]
    end

    private

    # The sizes, and whether Slurm has just given them.
    def known
      return @known if @known && now < @expiry

      answer = ask_slurm
      save(answer) if answer
      @expiry = now + KEEP_SECONDS
      @known = [sizes_in(answer || saved), !answer.nil?]
    end

    def now
      Process.clock_gettime(Process::CLOCK_MONOTONIC)
    end

    def ask_slurm
      # A width of 0 cuts nothing off, and "@" needs no quotes under ssh.
      argv = [*SINFO, "--noheader", "--Node", "--Format=#{COLUMNS.map { |name| "#{name}:0@" }.join(',')}"]
      answer = IO.popen(argv, in: File::NULL, err: File::NULL, pgroup: true) do |sinfo|
        Timeout.timeout(WAIT_SECONDS) { sinfo.read }
      rescue Timeout::Error
        Process.kill("KILL", -sinfo.pid)
        nil
      end
      answer if Process.last_status.success?
    rescue SystemCallError
      nil
    end

    def save(answer)
      path = File.expand_path(LAST_ANSWER)
      FileUtils.mkdir_p(File.dirname(path))
      File.binwrite("#{path}.new", answer)
      File.rename("#{path}.new", path)
    rescue SystemCallError
      nil # A full home directory must not close the form.
    end

    def saved
      File.read(File.expand_path(LAST_ANSWER))
    rescue SystemCallError
      ""
    end

    # sinfo prints a node once for each of its partitions.
    def sizes_in(answer)
      sizes = Hash.new { |all, type| all[type] = Size.new(type, [], 0, 0) }
      counted = {}
      answer.scrub.each_line do |line|
        node, partition, available, state, gres, used = line.chomp.split("@")
        next unless used && available == "up"

        partition = partition.chomp("*")
        next unless PARTITIONS.empty? || PARTITIONS.include?(partition)

        counts(gres).each_key { |type| sizes[type].partitions |= [partition] }
        add_node(sizes, state, counts(gres), counts(used)) unless counted[node]
        counted[node] = true
      end
      sizes.values.sort_by { |size| [size.gigabytes || Float::INFINITY, size.type] }
    end

    def add_node(sizes, state, totals, used)
      # An "allocated" node has no CPU left to go with a slice.
      open = state.start_with?("idle", "mixed") && !state.gsub(/power\w+/, "").match?(CLOSED)
      totals.each do |type, count|
        sizes[type].total += count
        sizes[type].free += [count - used[type], 0].max if open
      end
    end

    # From a value such as "gpu:1g.10gb:2(IDX:0,3),gpu:3g.40gb:1(S:0),shard:4".
    def counts(gres)
      gres.scan(/(?:\A|,)gpu:([\w.+-]+):(\d+)/).each_with_object(Hash.new(0)) do |(type, count), found|
        found[type] += count.to_i if type.match?(OFFER)
      end
    end
  end
end
