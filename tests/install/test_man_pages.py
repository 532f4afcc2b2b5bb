from testnode import installers
from testnode.installers import SLURM
from testnode.product import CHECKOUT


def test_the_man_pages_are_well_formed(bare_node):
    node = bare_node(SLURM, layers=[installers.tools()])
    pages = [f"man{page.suffix[1:]}/{page.name}" for page in (CHECKOUT / "docs/man").iterdir()]
    # The one complaint left out is of mig-prolog.8, which is only a link to another page.
    lint = node.run(["mandoc", "-Tlint", "-Wwarning", *pages], cwd="/opt/mig/share/man")
    assert [line for line in (lint.stdout + lint.stderr).splitlines() if ".so is fragile" not in line] == []
