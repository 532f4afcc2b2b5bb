"""What must hold between our commands and real Slurm, on any site."""

import re

from damage import OF_OTHER_SETTINGS
from referee import GRES_CONF, SLURM_CONF, Outcome
from sites import for_jobs

MAX_ROUNDS = 6
LAYOUT = "/tmp/layout.yaml"
OWN_GRES = re.compile(r"a line of its own, with Gres=(\S*)")
# Slurm takes a GPU in MIG mode whole. That goes well only under a cgroup, while just one slice has no GRES.
WORKS_BY_LUCK = re.compile("whole, (though it|but) is in MIG mode")
ERRORS_DESPITE_WORKING_JOBS = {
    "no-instances",  # A GPU has lost its slices, and Slurm happens to have none of them.
    "shared-multiple-files",  # 22.05 counts each file as a GPU, which goes well by luck for one slice.
}
# A job that is told no GPU, or another one, still ends up on the right one if there is no other.
ERRORS_DESPITE_A_WORKING_ONLY_GPU = {"count-only", "unlisted-gpu-first"}


class Trial:
    """One site before the referee. Each method that starts with "require" is one property."""

    def __init__(self, referee, site):
        print(site)
        self.referee, self.site = referee, site
        self.files = referee.take_on(site)
        self.findings = self._findings(self.files)
        self.diff = referee.command(self.files, "gres-conf", "--diff")
        print("--diff:", self.diff)
        self._outcomes = {}
        self.outcome = self._outcome(self.files)

    def require_all(self):
        self.require_that_check_agrees_with_slurm()
        self.require_one_verdict()
        self.require_that_corrected_lines_work()
        self.require_that_the_diff_works()
        self.require_that_the_new_file_works()

    def require_that_check_agrees_with_slurm(self):
        self._require_agreement(self.findings, self.outcome)

    def require_one_verdict(self):
        self.referee.command(self.files, "layout", "save", LAYOUT)
        applied = self.referee.command(self.files, "layout", "apply", LAYOUT)
        self.referee.remove(LAYOUT)
        if isinstance(self.diff, str):
            assert self.findings, "gres-conf refuses a node that check finds healthy"
            return
        differs = bool(self.diff["changes"])
        is_judged = not isinstance(applied, str) and applied["gres_conf_matches"] is not None
        if is_judged and self._is_within_reach_of_gres_conf:
            assert applied["gres_conf_matches"] != differs, "layout and --diff disagree"
        is_reported = self.findings or (self.site.withholds and self.outcome is Outcome.INCOMPLETE)
        assert is_reported or not differs, "--diff has changes for a node that check finds healthy"
        if self.outcome is Outcome.WORKS and not self.site.damage:
            # These warn of files that work today, and will not after a small change elsewhere.
            warns = {finding["rule"] for finding in self.findings} & {"autodetect-mixed", "unusable-cores"}
            warns = warns or _is_lucky(self.findings) or "count-only" in errors_in(self.findings)
            assert warns or not differs, "--diff has changes for a working node"

    def require_that_corrected_lines_work(self):
        files, left = self.files, self.findings
        for _ in range(MAX_ROUNDS):
            if any(finding["fix"] for finding in left):
                files = with_corrected_lines(files, left)
                left = self._findings(files)
        assert not any(finding["fix"] for finding in left), "the corrected lines never end"
        if files == self.files:
            return
        after = self._outcome(files)
        self._require_agreement(left, after)
        assert after >= self.outcome or self.outcome is Outcome.BROKEN, "the corrected lines do harm"
        if after is not Outcome.WORKS and all(finding["fix"] for finding in self.findings):
            assert not self._worked_before(), "the corrected lines do not fix the node"
        self._require_node02_as_before(files)

    def require_that_the_diff_works(self):
        if isinstance(self.diff, str) or not self._is_within_reach_of_gres_conf:
            return
        changes = self.diff["changes"]
        if self._needs_an_admin:
            return
        files = with_changes(self.files, changes)
        if changes:
            assert self.referee.command(files, "gres-conf", "--diff") == {"changes": []}, "--diff never ends"
        self._require_working(files, "after --diff")
        self._require_node02_as_before(files)

    def require_that_the_new_file_works(self):
        printed = self.referee.command(self.files, "gres-conf")
        if isinstance(printed, str):
            assert self.outcome < Outcome.WORKS or self.findings, "gres-conf refuses a healthy node"
        elif self._is_within_reach_of_gres_conf and not self._needs_an_admin:
            (node,) = printed["nodes"]
            own_lines = [line for line in self.site.lines[1:] if not line.startswith("NodeName=node02 ")]
            is_the_same = list(map(_without_nodes, own_lines)) == list(map(_without_nodes, node["gres_conf"]))
            if self.outcome is Outcome.WORKS and is_the_same and node["gres"] == self.site.gres[0]:
                return
            gres_conf = "".join(f"{line}\n" for line in node["gres_conf"])
            slurm_conf = with_own_gres(self.files[SLURM_CONF], node["gres"])
            files = {**self.files, GRES_CONF: gres_conf, SLURM_CONF: slurm_conf}
            self._require_working(files, "with the output of gres-conf")

    @property
    def _is_within_reach_of_gres_conf(self):
        return self.site.damage not in OF_OTHER_SETTINGS and not self.site.more_cgroup_conf

    @property
    def _needs_an_admin(self):
        """For example, to say which devices are to be shared now."""
        if len(self.site.hardware) == 2 and "type-collision" in errors_in(self.findings):
            return True  # node02 may have to rename a Type too.
        changes = [] if isinstance(self.diff, str) else self.diff["changes"]
        return any(change["advice"] and not OWN_GRES.search(change["advice"]) for change in changes)

    @property
    def _errors_despite_working_jobs(self):
        has_one_device = len(for_jobs(self.site.hardware[0])) == 1
        return ERRORS_DESPITE_WORKING_JOBS | (ERRORS_DESPITE_A_WORKING_ONLY_GPU if has_one_device else set())

    def _worked_before(self):
        """Whether the damage is the site's only fault."""
        if not self.site.undamaged:
            return False
        files = self.referee.take_on(self.site.undamaged)
        outcome = self.referee.outcome(files)
        self.referee.take_on(self.site)
        return outcome is Outcome.WORKS

    def _require_working(self, files, when):
        # Where the site withholds devices, nobody can tell whether a device without a line is one of them.
        may_lack = self.site.withholds or self.site.damage in ("a card is added", "MIG is off")
        outcome = self._outcome(files)
        assert outcome >= (Outcome.INCOMPLETE if may_lack else Outcome.WORKS), f"{outcome.name} {when}"

    def _require_agreement(self, findings, outcome):
        errors = errors_in(findings)
        if outcome <= Outcome.BROKEN:
            assert errors, f"{outcome.name}, but check has no error"
            return
        if _is_lucky(findings):
            errors = sorted(set(errors) - {"autodetect-unbound", "mig-gpu-as-whole"})
        assert self._errors_despite_working_jobs.issuperset(errors), f"{outcome.name}, but check has {errors}"
        if outcome is not Outcome.WORKS:
            assert findings or self.site.withholds, f"{outcome.name}, but check finds nothing"

    def _require_node02_as_before(self, files):
        if len(self.site.hardware) == 1 or files == self.files:
            return
        if (after := self._outcome(files, "node02")) is not Outcome.WORKS:
            before = self._outcome(self.files, "node02")
            assert after >= before or before is Outcome.BROKEN, f"node02 was {before.name}, not {after.name}"

    def _findings(self, files):
        ignored = "--ignore=no-isolation,no-prolog"
        findings = self.referee.command(files, "check", "--severity=warning", ignored)["findings"]
        print("check:", *findings, sep="\n  ")
        return findings

    def _outcome(self, files, node="node01"):
        lines = [line for line in files[GRES_CONF].replace("\r\n", "\n").split("\n") if line != "# The GPUs"]
        key = (node, *lines, *(text for path, text in files.items() if path != GRES_CONF))
        if key not in self._outcomes:
            if files != self.files:
                print("trying:", *re.findall("NodeName.*", files[SLURM_CONF]), files[GRES_CONF], sep="\n")
            self._outcomes[key] = self.referee.outcome(files, node)
            print(node, self._outcomes[key].name)
        return self._outcomes[key]


def _is_lucky(findings):
    return any(WORKS_BY_LUCK.search(finding["cause"]) for finding in findings)


def errors_in(findings):
    return sorted({finding["rule"] for finding in findings if finding["severity"] == "error"})


def with_corrected_lines(files, findings):
    """As the manual says. Of several findings about one line, only the first."""
    by_place = {(f["path"], f["line"] or f["fix"]): f for f in reversed(findings) if f["fix"]}
    wrapped = {place: f for place, f in by_place.items() if f["rule"] == "wrapped-line"}
    files = dict(files)
    for finding in sorted((wrapped or by_place).values(), key=lambda finding: -(finding["line"] or 0)):
        lines, number, fix = files[finding["path"]].split("\n"), finding["line"], finding["fix"]
        if not number:
            lines.insert(-1, fix)
        elif finding["path"] != GRES_CONF:
            lines[number - 1] = _with_setting(lines[number - 1], fix)
        else:
            joined_to = re.search(r"join it to line (\d+)", finding["cure"])
            lines[int(joined_to[1]) - 1 if joined_to else number - 1 : number] = [fix]
        files[finding["path"]] = "\n".join(lines)
    return files


def with_changes(files, changes):
    """Those of gres-conf --diff."""
    files = dict(files)
    edits = [change for change in changes if not change["advice"]]
    for change in sorted(edits, key=lambda change: -int(change["where"].partition(":")[2] or 0)):
        path, _, number = change["where"].partition(":")
        lines = files[path].split("\n")
        if not number:
            lines[-1:] = [*filter(None, lines[-1:]), *change["add"], ""]
        elif path == GRES_CONF:
            lines[int(number) - 1 : int(number)] = change["add"]
        else:
            lines[int(number) - 1] = _with_setting(lines[int(number) - 1], change["add"][0])
        files[path] = "\n".join(lines)
    for change in changes:
        if change["advice"]:
            files[SLURM_CONF] = with_own_gres(files[SLURM_CONF], OWN_GRES.search(change["advice"])[1])
    return files


def with_own_gres(slurm_conf, gres):
    """node01 gets a line of its own, with this Gres=."""
    both = r"NodeName=node\[01-02\] Port=\S+(.*)"
    slurm_conf = re.sub(both, r"NodeName=node01 Port=6821\1\nNodeName=node02 Port=6822\1", slurm_conf)
    return re.sub(r"NodeName=node01 .*", lambda line: _with_setting(line[0], f"Gres={gres}"), slurm_conf)


def _without_nodes(line):
    return re.sub(r"^NodeName=\S+ ", "", line)


def _with_setting(line, setting):
    old = re.search(rf"\b{setting.partition('=')[0]}=\S*", line)
    return line.replace(old[0], setting) if old else f"{line} {setting}"
