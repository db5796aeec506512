"""A shared drive: no return hints, a tree, CSV and JSON text, and one very large file."""

import json
from datetime import date, timedelta

from benchmarks.programs.jobs.worlds.world import World, find
from ferrule import tool

VENDORS = ("Acme, Inc.", "Globex", "Initech", "Umbra Ltd")


class Files(World):
    def fill(self, rng):
        self.texts, self.modified, self.expenses, self.configs = {}, {}, [], {}
        folders = [f"/projects/{name}" for name in ("atlas", "borealis", "comet", "drift")]
        for number in range(14):
            folders.append(f"{rng.choice(folders)}/part{number}")
        for number in range(110):
            path = f"{rng.choice(folders)}/file{number}.{rng.choice(['md', 'txt', 'tmp'])}"
            self.texts[path] = f"Draft {number}\n" + "Some words.\n" * rng.randrange(200)
        for number in range(36):
            self.texts[f"/inbox/scan{number:02}.txt"] = f"Receipt {rng.randrange(100, 124)}\n"
        for month in range(1, 7):
            lines = ["date,vendor,amount"]
            for _ in range(30):
                vendor, cents = rng.choice(VENDORS), rng.randrange(500, 250_000)
                self.expenses.append((vendor, cents / 100))
                lines.append(f'2025-{month:02}-{rng.randint(1, 28):02},"{vendor}","{cents / 100:,.2f}"')
            self.texts[f"/expenses/2025-{month:02}.csv"] = "\n".join(lines) + "\n"
        for number in range(30):
            config = {"name": f"app{number}", "http": {"port": 8000 + number}}
            if rng.random() < 0.7:
                config["http"]["timeout"] = rng.choice([5, 10, 30, 60])
            path, is_broken = f"/config/app{number}.json", number % 8 == 3
            self.configs[path] = None if is_broken else config
            self.texts[path] = json.dumps(config, indent=2)[: -3 if is_broken else None]
        self.texts["/backups/db.sql"] = "".join(
            f"INSERT INTO blobs VALUES ({row}, '{rng.getrandbits(4000):x}');\n" for row in range(300)
        )
        for path in self.texts:
            self.modified[path] = date(2024, 7, 1) + timedelta(rng.randrange(365))

    @tool.read
    def list_dir(self, path: str):
        """List a folder's entries: name, type ("file" or "dir"), and for files size in bytes and modified."""
        prefix, entries = path.rstrip("/") + "/", {}
        for each, text in sorted(self.texts.items()):
            if each.startswith(prefix):
                name, is_deeper, _ = each.removeprefix(prefix).partition("/")
                details = {"type": "file", "size": len(text), "modified": self.modified[each].isoformat()}
                entries[name] = {"name": name, **({"type": "dir"} if is_deeper else details)}
        return list(entries.values())

    @tool.read
    def read_file(self, path: str):
        """Read a text file."""
        return find(self.texts, path)

    @tool.write
    def move_file(self, source: str, destination: str):
        """Move a file to a new full path. Missing folders are made."""
        find(self.texts, source)
        self.texts[destination] = self.texts.pop(source)
        self.modified[destination] = self.modified.pop(source)
        self.did("move_file", source, destination)

    @tool.irreversible
    def delete_file(self, path: str):
        """Delete a file for good."""
        find(self.texts, path)
        del self.texts[path]
        self.did("delete_file", path)

    @tool.write
    def upload(self, bucket: str, key: str, body: str):
        """Store text in a bucket of the object store."""
        self.did("upload", bucket, key, body)
        return {"bytes": len(body)}
