"""The values that a person was shown are those that run, or the call is held again."""

import itertools
import uuid
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr, create_model, model_validator
from pydantic_core import to_jsonable_python

from ferrule import Tool, tool
from ferrule.testing import call
from tests.helpers import scripted


@pytest.fixture
def ran():
    return []


@pytest.fixture
def deploy(tmp_path):
    """The conversation, as a process with this tool finds it."""

    def deploy(act, *turns, **options):
        return scripted([act], *turns, journal=tmp_path / "runs.db", **options).conversation("c")

    return deploy


@pytest.fixture
def taking(ran):
    """Makes a tool with one parameter of this type."""

    def taking(hint, *default):
        def act(value):
            ran.append(value)

        act.__annotations__ = {"value": hint}
        act.__defaults__ = default
        return tool.irreversible(act)

    return taking


def after(hint, validator):
    return Annotated[hint, AfterValidator(validator)]


def options(dry_run):
    return create_model("Options", table=(str, ...), dry_run=(bool, dry_run))


class Order(BaseModel, frozen=True):
    item: str
    id: uuid.UUID = Field(default_factory=uuid.uuid4, alias="orderId")


class Receipt(BaseModel):
    item: str
    issued: datetime | None = None

    @model_validator(mode="after")
    def stamp(self):
        self.issued = datetime.now()
        return self


@dataclass
class Ticket:
    title: str
    id: uuid.UUID = field(init=False, default_factory=uuid.uuid4)


def test_a_default_that_a_deploy_changes(deploy, taking, ran):
    (held,) = deploy(taking(bool, True), call("act")).run_sync("go").pending
    assert deploy(taking(bool, False)).resume_sync(approve=[held.id]).status == "done"
    assert held.arguments == {"value": True} and ran == [True]


@pytest.mark.parametrize(
    ("wrap", "given"),
    [
        (lambda hint: hint, {"table": "users"}),
        (lambda hint: list[hint], [{"table": "users"}, {"table": "logs", "dry_run": False}]),
        (lambda hint: dict[str, hint], {"first": {"table": "users"}}),
    ],
)
def test_a_nested_default_that_a_deploy_changes(deploy, taking, ran, wrap, given):
    (held,) = deploy(taking(wrap(options(True))), call("act", value=given)).run_sync("go").pending
    deploy(taking(wrap(options(False)))).resume_sync(approve=[held.id])
    assert to_jsonable_python(ran) == [held.arguments["value"]]


def test_a_json_definitions_default_that_a_deploy_changes(deploy, ran):
    def version(default):
        schema = {"type": "object", "properties": {"dry_run": {"type": "boolean", "default": default}}}
        definition = {"name": "act", "parameters": schema}
        return Tool.from_json(definition, lambda dry_run=default: ran.append(dry_run), effect="irreversible")

    (held,) = deploy(version(True), call("act")).run_sync("go").pending
    deploy(version(False)).resume_sync(approve=[held.id])
    assert ran == [True]


@pytest.mark.parametrize(
    ("hint", "given"),
    [
        (Order, {"item": "tea"}),
        (list[Order], [{"item": "tea"}, {"item": "tea"}]),
        (Receipt, {"item": "tea"}),
        (dict[str, list[Receipt]], {"ana": [{"item": "tea"}]}),
        (Ticket, {"title": "Help"}),
        (after(str, lambda text: f"{text} {uuid.uuid4()}"), "ref"),
        (after(list[str], lambda texts: [*texts, str(uuid.uuid4())]), ["ref"]),
        (after(int, lambda dollars: dollars * 100), 5),
    ],
)
def test_what_is_made_anew_at_each_validation_runs_as_shown(deploy, taking, ran, hint, given):
    (held,) = deploy(taking(hint), call("act", value=given)).run_sync("go").pending
    assert deploy(taking(hint)).resume_sync(approve=[held.id]).status == "done"
    assert to_jsonable_python(ran) == [held.arguments["value"]]


@pytest.mark.parametrize(
    ("before", "now", "given", "then"),
    [
        (after(int, lambda n: n * 100), after(int, lambda n: n * 1000), 5, 5000),
        (str, after(str, lambda code: code.lstrip("0")), "007", "7"),
        (list[str], after(list[str], lambda names: [*names, "audit"]), ["ana"], ["ana", "audit"]),
        (
            create_model("Options", table=(str, ...)),
            options(False),
            {"table": "t"},
            {"table": "t", "dry_run": False},
        ),
    ],
)
def test_values_that_cannot_run_as_shown_are_held_again(deploy, taking, ran, before, now, given, then):
    (held,) = deploy(taking(before), call("act", value=given)).run_sync("go").pending
    for _ in range(2):  # a second copy of the yes covers no more than the first
        (again,) = deploy(taking(now)).resume_sync(approve=[held.id]).pending
    assert again.arguments == {"value": then} and "no longer" in again.reason and ran == []
    deploy(taking(now)).resume_sync(approve=[again.id])
    assert to_jsonable_python(ran) == [then]


def test_a_new_parameter_holds_the_call_again(deploy, taking, ran):
    def act(value: str, cascade: bool = True):
        ran.append(value)

    (held,) = deploy(taking(str), call("act", value="users")).run_sync("go").pending
    (again,) = deploy(tool.irreversible(act)).resume_sync(approve=[held.id]).pending
    assert again.arguments == {"value": "users", "cascade": True} and ran == []


def test_a_list_runs_in_the_order_that_was_shown(deploy, taking, ran):
    steps = ["stop", "copy", "start"]
    (held,) = deploy(taking(list[str]), call("act", value=steps)).run_sync("go").pending
    deploy(taking(after(list[str], sorted))).resume_sync(approve=[held.id])
    assert ran == [steps]


@pytest.mark.parametrize("in_a_list", [False, True])
def test_a_secret_runs_as_it_was_given_and_not_as_it_was_shown(deploy, taking, ran, in_a_list):
    def version(admin):
        user = create_model("User", password=(SecretStr, ...), admin=(bool, admin))
        return taking(list[user] if in_a_list else user)

    given = [{"password": "hunter2"}] if in_a_list else {"password": "hunter2"}
    (held,) = deploy(version(False), call("act", value=given)).run_sync("go").pending
    deploy(version(True)).resume_sync(approve=[held.id])
    (user,) = ran[0] if in_a_list else ran
    assert (user.password.get_secret_value(), user.admin) == ("hunter2", False)
    assert "hunter2" not in str(held.arguments)


@pytest.mark.parametrize("path", ["resume", "edit", "hook", "inner agent", "approve function"])
def test_latest_means_what_it_meant_when_it_was_shown(taking, ran, path):
    releases = ["v1"]
    act = taking(after(str, lambda name: releases[-1] if name == "latest" else name))
    turn, settings = call("act", value="latest"), {}
    if path == "hook":
        settings["hook"] = lambda call, proceed: proceed()
    elif path == "inner agent":
        act, turn = scripted([act], turn).as_tool(description="Acts."), call("agent", request="Act")
    elif path == "approve function":
        settings["approve"] = lambda held: releases.append("v2") is None
    run = scripted([act], turn, **settings).run_sync("go")
    releases.append("v2")
    if path == "edit":
        run = run.conversation.resume_sync(edit={run.pending[0].id: {"value": "v1"}})
    elif run.pending:
        run = run.conversation.resume_sync(approve=[run.pending[0].id])
    assert (run.status, ran) == ("done", ["v1"])


def test_a_retry_runs_with_the_values_of_the_first_attempt():
    attempts, numbers = [], itertools.count()

    @tool.write(idempotent=True)
    def act(
        order: Order,
        release: after(str, lambda name: f"v{next(numbers)}" if name == "latest" else name),
        idempotency_key: str = Field(default_factory=lambda: uuid.uuid4().hex),
    ):
        attempts.append((order, release, idempotency_key))
        if len(attempts) == 1:
            raise ConnectionResetError

    run = scripted([act], call("act", order={"item": "tea"}, release="latest")).run_sync("go")
    assert run.calls[0].outcome == "ok" and attempts[0] == attempts[1]


def test_a_credential_that_a_default_supplies_is_not_recorded(deploy, ran):
    class Login(BaseModel):
        user: str
        password: str = Field(default_factory=lambda: "hunter2")

    @tool.write
    def act(login: Login, api_key: str = Field(default_factory=lambda: "hunter2")):
        ran.append((login.password, api_key))

    run = deploy(act, call("act", login={"user": "ana"})).run_sync("go")
    assert ran == [("hunter2", "hunter2")] and "hunter2" not in run.conversation.dump()


def test_a_masked_default_never_runs_as_its_mask(deploy, taking, ran):
    database = create_model("Database", password=(SecretStr, ...), dry_run=(bool, ...))

    def version(dry_run):
        return taking(database, Field(default_factory=lambda: database(password="hunter2", dry_run=dry_run)))

    (held,) = deploy(version(True), call("act")).run_sync("go").pending
    (again,) = deploy(version(False)).resume_sync(approve=[held.id]).pending
    assert again.arguments["value"]["dry_run"] is False and ran == []
