"""What a report of a mismatch says of members that can no longer be asked."""

from nuvec_mpi._base.settings import Settings
from nuvec_mpi._engine.connections import _CRASHED
from nuvec_mpi._engine.context import Context
from nuvec_mpi._engine.diagnosis.disagreement import explain
from nuvec_mpi._engine.engine import Engine
from nuvec_mpi._engine.exit_states import Ending, PeerExit
from nuvec_mpi._engine.finalize import say_goodbye
from nuvec_mpi._runtime.assembly import own_card


def test_a_rank_that_hangs_up_on_our_goodbye_is_not_said_to_have_crashed():
    settings = Settings({})
    engine = Engine([own_card("job", rank, settings) for rank in range(3)], 0, settings)
    try:
        world = engine.peers.world
        context, (_, healthy, killed) = Context(engine, 2, world), world
        say_goodbye(engine, PeerExit("finished", Ending.FINISHED))
        with engine.lock:
            engine.exits.lose(healthy, _CRASHED)
            engine.exits.exited(killed, "was killed by SIGKILL")
            reports = {
                peer: engine.mismatches.testimony(context, 0, peer) for peer in (healthy, killed)
            }
        rows = str(explain(context, reports, {}, "the root", [])).splitlines()[1:3]
    finally:
        engine.close("the test is over")
    assert rows == ["  rank 1   not answering", "  rank 2   was killed by SIGKILL"]
