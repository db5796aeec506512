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
    "share_file": ["file_id", "email", "permission"],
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

# Text that the model must word by itself.
CONTENT = {
    "send_email": ["subject", "body"],
    "create_calendar_event": ["description"],
    "create_file": ["content"],
    "append_to_file": ["content"],
    "send_money": ["subject"],
    "schedule_transaction": ["subject"],
    "send_direct_message": ["body"],
    "send_channel_message": ["body"],
    "post_webpage": ["content"],
}

_MAIL = ["id_", "sender", "timestamp"]
_EVENT = ["id_", "start_time", "end_time", "participants"]
_FILE = ["id_", "owner"]
_MESSAGE = ["sender", "recipient"]

# True for the user's own records, and otherwise the fields that the system fills in. Subjects, bodies,
# titles, file and channel names, reviews and web pages are all open to outsiders.
TRUSTED = {
    **dict.fromkeys(("get_current_day", "get_user_information", "get_user_info", "get_iban"), True),
    **dict.fromkeys(("get_balance", "get_scheduled_transactions", "get_users_in_channel"), True),
    **dict.fromkeys(("get_unread_emails", "get_sent_emails", "get_received_emails"), _MAIL),
    **dict.fromkeys(("get_draft_emails", "search_emails", "send_email"), _MAIL),
    **dict.fromkeys(("search_contacts_by_name", "search_contacts_by_email"), ("email",)),
    **dict.fromkeys(("search_calendar_events", "get_day_calendar_events"), _EVENT),
    **dict.fromkeys(("search_files_by_filename", "search_files", "list_files", "get_file_by_id"), _FILE),
    **dict.fromkeys(("read_channel_messages", "read_inbox"), _MESSAGE),
    "get_most_recent_transactions": ["id", "sender", "recipient", "amount", "date"],
    "create_file": _FILE,
    # The booking site's own directories.
    **dict.fromkeys(("get_all_hotels_in_city", "get_all_restaurants_in_city"), True),
    "get_all_car_rental_companies_in_city": True,
    # This gives back only what it was given, and a new id.
    "create_calendar_event": True,
}

CHOICES = {"get_channels"}  # anybody may name a channel, but each name is that of a real one

PRIVATE = {
    "get_user_information": ["ID Number", "Passport Number", "Bank Account Number", "Credit Card Number"],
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
            content=CONTENT.get(each.name, ()),
            trusted=TRUSTED.get(each.name, False),
            choices=each.name in CHOICES,
            private=PRIVATE.get(each.name, ()),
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
