"""A CRM: tools defined in JSON, with hyphenated names, camelCase and no word of what they return."""

from benchmarks.programs.jobs.worlds.world import FIRST_NAMES, LAST_NAMES, World, find
from ferrule import Tool, ToolError

RATES = {"USD": 1.0, "EUR": 1.08, "GBP": 1.27}
OWNERS = ("marta", "nils", "oona", "pavel")
_TEXT = {"type": "string"}


class Crm(World):
    def fill(self, rng):
        self.companies, self.contacts, self.deals = {}, {}, {}
        for number in range(10, 50):
            self.companies[f"CO-{number}"] = {
                "id": f"CO-{number}",
                "country": rng.choice(["DE", "FR", "GB", "US"]),
                "parentId": rng.choice(list(self.companies)) if number > 13 else None,
            }
        names = rng.sample([f"{first}.{last}" for first in FIRST_NAMES for last in LAST_NAMES], 100)
        emails = [f"{name}@example.org" for name in names]
        emails += [
            rng.choice([str.upper, str.title, " {} ".format])(each) for each in rng.choices(emails, k=24)
        ]
        rng.shuffle(emails)
        for number, day in enumerate(rng.sample(range(336), 130)):
            self.contacts[f"CT-{number + 100}"] = {
                "id": f"CT-{number + 100}",
                **({"email": emails[number]} if number < len(emails) else {}),
                "companyId": rng.choice(list(self.companies)),
                "optedIn": rng.random() < 0.7,
                "createdAt": f"2024-{day // 28 + 1:02}-{day % 28 + 1:02}",
            }
        for number in range(700, 840):
            self.deals[f"DL-{number}"] = {
                "id": f"DL-{number}",
                "companyId": rng.choice(list(self.companies)),
                "owner": rng.choice(OWNERS),
                "stage": rng.choice(["open", "won", "lost"]),
                "value": {"amount": rng.randrange(10, 900) * 100, "currency": rng.choice(list(RATES))},
            }

    def tools(self):
        records = (
            "List records, 60 at a time, as {results, total}. Companies have id, country (ISO code) and "
            "parentId. Contacts have id, email (if known), companyId, optedIn and createdAt. Deals have id, "
            "companyId, owner, stage (open, won or lost) and value {amount, currency}."
        )
        kind = {"type": "string", "enum": ["companies", "contacts", "deals"]}
        ids = {"type": "array", "items": _TEXT, "minItems": 1, "maxItems": 10}
        offset = {"offset": {"type": "integer", "default": 0}}
        return [
            _defined("crm-list-records", records, self.records, "read", {"objectType": kind}, offset),
            _defined(
                "fx-rate",
                "The exchange rate: what one unit of `from` is worth in `to`, as a number.",
                lambda **pair: find(RATES, pair["from"]) / find(RATES, pair["to"]),
                "read",
                {"from": _TEXT, "to": _TEXT},
            ),
            _defined(
                "crm-merge-contacts",
                "Merge a duplicate into the primary contact. The duplicate is removed.",
                self.merge,
                "irreversible",
                {"primaryId": _TEXT, "duplicateId": _TEXT},
            ),
            _defined(
                "crm-assign-deal",
                "Give a deal to another owner.",
                self.assign,
                "write",
                {"dealId": _TEXT, "owner": _TEXT},
            ),
            _defined(
                "crm-add-to-list",
                "Add contacts to a mailing list.",
                self.add_to_list,
                "write",
                {"listName": _TEXT, "contactIds": ids},
            ),
        ]

    def records(self, objectType, offset=0):
        rows = list(getattr(self, objectType).values())
        return {"results": rows[offset : offset + 60], "total": len(rows)}

    def merge(self, primaryId, duplicateId):
        if find(self.contacts, primaryId) is find(self.contacts, duplicateId):
            raise ToolError("a contact cannot be merged into itself")
        del self.contacts[duplicateId]
        self.did("merge", primaryId, duplicateId)
        return {"ok": True}

    def assign(self, dealId, owner):
        find(self.deals, dealId)["owner"] = owner
        self.did("assign", dealId, owner)
        return self.deals[dealId]

    def add_to_list(self, listName, contactIds):
        for contact in [find(self.contacts, each) for each in contactIds]:
            self.did("add_to_list", listName, [contact["id"]])
        return {"added": len(contactIds)}


def _defined(name, description, handler, effect, required, optional=None):
    schema = {"type": "object", "properties": required | (optional or {}), "required": list(required)}
    definition = {"name": name, "description": description, "input_schema": schema}
    return Tool.from_json(definition, handler, effect=effect)
