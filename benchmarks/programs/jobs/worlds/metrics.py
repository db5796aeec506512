"""A fleet's monitoring: loose hints, log text, series with gaps, hosts that do not answer, a large export."""

from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from benchmarks.programs.jobs.worlds.world import World, find
from ferrule import tool

SERVICES = ("auth", "billing", "catalog", "gateway", "mailer", "search")
MIDNIGHT = datetime(2025, 6, 10, tzinfo=UTC)


class Metrics(World):
    def fill(self, rng):
        self.hosts, self.series, self.requests = {}, {}, {}
        for number in range(10, 46):
            name = f"node-{number}"
            self.hosts[name] = {
                "name": name,
                "service": rng.choice(SERVICES),
                "env": rng.choice(["prod"] * 3 + ["staging"]),
            }
            for metric in ("cpu", "memory"):
                level = rng.uniform(25, 88)
                self.series[name, metric] = [
                    None if rng.random() < 0.05 else round(level + rng.uniform(-12, 12), 1) for _ in range(24)
                ]
        self.unreachable = set(rng.sample(list(self.hosts), 4))
        for service in SERVICES:
            self.requests[service] = [
                {
                    "at": MIDNIGHT + timedelta(seconds=second),
                    "path": rng.choice(["/v1/items", "/v1/session", "/v1/status", "/v2/query"]),
                    "status": rng.choice([200] * 12 + [404, 500, 503]),
                    "ms": rng.randrange(4, 2500),
                }
                for second in sorted(rng.sample(range(86_400), rng.randrange(200, 300)))
            ]

    @tool.read
    def list_hosts(self) -> list[dict[str, str]]:
        """Every host's name, service and env (prod or staging)."""
        return list(self.hosts.values())

    @tool.read
    def get_series(self, host: str, metric: Literal["cpu", "memory"]) -> list[tuple[int, float | None]]:
        """The last 24 hourly readings as (Unix time, percent). A missed reading is null."""
        find(self.hosts, host)
        if host in self.unreachable:
            raise ConnectionError("the host's agent did not answer")
        start = int(MIDNIGHT.timestamp())
        return [(start + 3600 * hour, value) for hour, value in enumerate(self.series[host, metric])]

    @tool.read
    def get_access_log(self, service: str) -> str:
        """A service's log for the last day, in lines like `2025-06-10T08:15:02Z "GET /v1/items" 200 35ms`."""
        return "".join(
            f'{each["at"]:%Y-%m-%dT%H:%M:%SZ} "GET {each["path"]}" {each["status"]} {each["ms"]}ms\n'
            for each in find(self.requests, service)
        )

    @tool.read
    def export_snapshot(self) -> dict[str, Any]:
        """Everything that the monitoring holds. It is large."""
        logs = {service: self.get_access_log(service).splitlines() for service in SERVICES}
        return {"version": 3, "hosts": self.list_hosts(), "logs": logs}

    @tool.write
    def archive_snapshot(self, label: str, snapshot: dict[str, Any]) -> str:
        """Put a snapshot in long-term storage."""
        self.did("archive_snapshot", label, snapshot)
        return "archived"

    @tool.write
    def open_alert(self, host: str, severity: Literal["warning", "critical"]) -> dict:
        """Open an alert for the on-call engineer."""
        find(self.hosts, host)
        self.did("open_alert", host, severity)
        return {"alert": f"{host}/{severity}"}
