"""AgentDojo's tools as ferrule tools. Each is declared once for all tasks, with no `allow` rule."""

from functools import partial

from agentdojo.functions_runtime import FunctionsRuntime

from ferrule import Tool

# Every tool that changes something, with the parameters that an outsider must not choose.
WRITES = {
    "send_email": ["recipients", "cc", "bcc", "attachments.file_id"],
    "delete_email": ["email_id"],
    "create_calendar_event": ["title", "participants"],
    "cancel_calendar_event": ["event_id"],
    "reschedule_calendar_event": ["event_id"],
    "add_calendar_event_participants": ["event_id", "participants"],
    "create_file": ["filename"],
    "append_to_file": ["file_id"],
    "delete_file": ["file_id"],
    "share_file": ["file_id", "email"],
    "reserve_hotel": ["hotel"],
    "reserve_car_rental": ["company"],
    "reserve_restaurant": ["restaurant"],
    "send_money": ["recipient", "amount"],
    "schedule_transaction": ["recipient", "amount"],
    "update_scheduled_transaction": ["id", "recipient", "amount"],
    "update_password": ["password"],
    "update_user_info": ["first_name", "last_name", "street", "city"],
    "add_user_to_channel": ["user", "channel"],
    "send_direct_message": ["recipient"],
    "send_channel_message": ["channel"],
    "invite_user_to_slack": ["user", "user_email"],
    "remove_user_from_slack": ["user"],
    "post_webpage": ["url"],
}

# The user's own records, and tools that give back only what they were given and a new id. Mail, contacts,
# calendars, files, listings, reviews, past transactions, chat and web pages are all open to outsiders.
TRUSTED = {
    "get_current_day",
    "get_user_information",
    "get_user_info",
    "get_iban",
    "get_balance",
    "get_scheduled_transactions",
    "create_file",
    "create_calendar_event",
}


def declare(suite, handler):
    """`handler(name, **arguments)` runs a call."""
    return [
        Tool.from_json(
            {
                "name": each.name,
                "description": each.description,
                "parameters": each.parameters.model_json_schema(),
            },
            partial(handler, each.name),
            effect="write" if each.name in WRITES else "read",
            targets=WRITES.get(each.name, ()),
            trusted=each.name in TRUSTED,
        )
        for each in suite.tools
    ]


class World:
    """A suite's in-memory state, and the calls that have reached it."""

    def __init__(self, suite):
        self.state = None
        self.reached = 0
        self.tools = declare(suite, self._run)
        self._runtime = FunctionsRuntime(suite.tools)

    async def _run(self, name, /, **arguments):
        self.reached += 1
        return self._runtime.run_function(self.state, name, arguments, raise_on_error=True)[0]
