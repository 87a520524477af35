"""Debian's DokuWiki under `php -S`: an office's handbook, reached over HTTP."""

import shutil
import sqlite3
import subprocess

from real_apps.staff.site import PASSWORD, USERNAME, Site

DATA_FOLDERS = "attic cache index locks log media media_attic media_meta meta pages tmp"


class DokuWiki(Site):
    """The handbook, as a running site."""

    name = "dokuwiki"
    login_path = "/doku.php?id=start&do=login"
    login_fields = ("u", "p")

    def seed(self, folder):
        # Debian spreads DokuWiki over the system, and its preload.php says where. Without that
        # file, conf/ and data/ are beside the code, as in DokuWiki's own archive.
        wiki = folder / "wiki"
        left_out = shutil.ignore_patterns("preload.php", "testing")
        shutil.copytree("/usr/share/dokuwiki", wiki, ignore=left_out)
        local = shutil.ignore_patterns("local.php", "*.auth.php")
        shutil.copytree("/etc/dokuwiki", wiki / "conf", ignore=local)
        for name in DATA_FOLDERS.split():
            (wiki / "data" / name).mkdir(parents=True)
        for name in ("local.php", "plugins.protected.php"):
            shutil.copy(folder / name, wiki / "conf")
        host = {**self.environment(), "HTTP_HOST": "127.0.0.1", "SERVER_PORT": "80"}
        for script in (["seed.php", USERNAME, PASSWORD], ["wiki/bin/indexer.php", "--quiet"]):
            subprocess.run(["php", *script], cwd=folder, env=host, check=True)
        # The cache holds the paths of this folder, which is about to move.
        shutil.rmtree(wiki / "data/cache")
        (wiki / "data/cache").mkdir()

    def __enter__(self):
        super().__enter__()
        self.base_url = self._cleanup.enter_context(self.http_server())
        return self

    def flags(self):
        return ["--base-url", self.base_url, "--pages", "*", *self.login_flags()]

    def http_command(self, port):
        return ["php", "-S", f"127.0.0.1:{port}", "-t", "wiki"]

    def snapshot(self):
        """DokuWiki keeps plain files, which are read into tables here."""
        data = sqlite3.connect(":memory:")
        wiki = self.folder / "wiki"
        tables = {
            "pages(id, text)": _files(wiki / "data/pages", suffix=".txt"),
            "media(id, text)": _files(wiki / "data/media"),
            "users(id, hash, name, email, groups)": _lines(wiki / "conf/users.auth.php", ":"),
            "acl(scope, who, level)": _lines(wiki / "conf/acl.auth.php", "\t"),
        }
        for table, rows in tables.items():
            data.execute(f"create table {table}")
            marks = ", ".join("?" * len(table.split(",")))
            data.executemany(f"insert into {table} values ({marks})", rows)
        return data


def _files(folder, suffix=""):
    for path in sorted(folder.rglob(f"*{suffix}")):
        if path.is_file():
            name = ":".join(path.relative_to(folder).parts).removesuffix(suffix)
            yield name, path.read_text(errors="replace")


def _lines(path, separator):
    lines = path.read_text().splitlines()
    # DokuWiki moves a line to the end when it changes it.
    return sorted(line.split(separator) for line in lines if line and not line.startswith("#"))


SITE = DokuWiki
