"""A real slurmdbd and MariaDB for `Cluster(accounting=True)`. Both run on node01, in its own network."""

from functools import cache

from .roots import layer, packages, root

DBD_CONF = """\
DbdHost=node01
SlurmUser=root
PidFile=/run/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""
# Small, since the node keeps each file that it changes in memory.
DATABASE = [
    "--no-defaults",
    "--user=root",
    "--datadir=/var/lib/accounting",
    "--innodb-buffer-pool-size=32M",
    "--innodb-log-file-size=4M",
    "--innodb-file-per-table=0",
    "--innodb-undo-tablespaces=0",
    "--innodb-use-native-aio=0",
    "--loose-innodb-snapshot-isolation=OFF",
    "--innodb-flush-log-at-trx-commit=0",
]
MARIADB = ["mariadbd", *DATABASE, "--bind-address=127.0.0.1", "--socket=/run/mariadb", "--skip-grant-tables"]
SLURMDBD = ["LD_LIBRARY_PATH=/opt/mariadb-client", "slurmdbd", "-D"]
ADD_USERS = """
sacctmgr -i add cluster test
sacctmgr -i add account lab
sacctmgr -i add user user,other account=lab
"""


@cache
def layers(slurm):
    # With Debian 13's client library, slurmdbd's first query fails: "Number of columns in result ...".
    older_client = """
        cd /run
        apt-get download libmariadb3
        dpkg -x libmariadb3*.deb unpacked
        install -D -t /opt/mariadb-client unpacked/usr/lib/*/libmariadb.so.3
    """
    servers = packages(slurm, "slurmdbd", "mariadb-server-core", "mariadb-client-core")
    empty_database = f"mariadb-install-db {' '.join(DATABASE)} --skip-test-db --skip-name-resolve"
    return [
        servers,
        layer(f"database-{slurm}", [root(slurm), servers], empty_database),
        layer("mariadb-client", [root("22.05")], older_client),
    ]
