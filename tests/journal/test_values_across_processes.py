"""What was approved, and the idempotency key, are the same in the process that goes on."""

SETS = """
    import uuid
    from typing import Annotated
    from pydantic import AfterValidator, Field

    @tool.irreversible
    def invite(
        guests: set[str],
        rooms: Annotated[list[str], AfterValidator(lambda rooms: list(set(rooms)))],
        batch: uuid.UUID = Field(default_factory=uuid.uuid4),
    ):
        print(sorted(guests), rooms, batch)
"""
CRASH = """
    import uuid
    from pydantic import Field
    from ferrule import Context

    @tool.write(idempotent={idempotent})
    def ship(ctx: Context, parcel: uuid.UUID = Field(default_factory=uuid.uuid4)):
        print(parcel, ctx.idempotency_key, flush=True)
        if not os.path.exists("crashed"):
            effect("ship")
            os.rename("effects", "crashed")
            os._exit(0)
"""


def test_sets_keep_their_approval_under_another_hash_seed(run, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    shown = run(
        SETS
        + """
    turn = call("invite", guests=list("abcdefgh"), rooms=list("stuvwxyz"))
    (held,) = agent(turn, tools=[invite]).conversation("c").run_sync("go").pending
    print(sorted(held.arguments["guests"]), held.arguments["rooms"], held.arguments["batch"])
    """
    )
    monkeypatch.setenv("PYTHONHASHSEED", "2")
    ran = run(
        SETS
        + """
    chat = agent(tools=[invite]).conversation("c")
    chat.resume_sync(approve=[chat.pending[0].id])
    """
    )
    assert ran == shown


def test_a_rerun_after_a_crash_has_the_same_values_and_key(run):
    ship = CRASH.format(idempotent=True)
    first = run(ship + "    agent(call('ship'), tools=[ship]).conversation('c').run_sync('go')")
    assert run(ship + "    agent(tools=[ship]).conversation('c').resume_sync()") == first


def test_a_write_that_became_idempotent_only_after_its_crash_is_held(run):
    run(
        CRASH.format(idempotent=False)
        + "    agent(call('ship'), tools=[ship]).conversation('c').run_sync('go')"
    )
    resume = "    print(agent(tools=[ship]).conversation('c').resume_sync().status)"
    assert run(CRASH.format(idempotent=True) + resume) == "paused"
