"""pdb's commands at a rank's `breakpoint()`."""

from harness import run_job


def test_interact_reads_the_launchers_input_and_a_step_passes_over_mpi():
    source = """
        import sys
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        if comm.rank == 1:
            breakpoint()
        comm.Barrier()
        comm.Barrier()
        comm.Barrier()  # rank 0 prints nothing while rank 1 is at its prompt
        print("interactive:", hasattr(sys, "ps1"))
    """
    commands = "next\nstep\ninteract\nprint(100 + comm.rank)\n"
    # The end of the input closes the console, and then quits the debugger.
    commands += "import bdb; bdb.Bdb.set_quit = bdb.Bdb.set_continue\n"
    result = run_job(source, 2, stdin=commands)
    assert ">>> 101\n" in result.out and "nuvec_mpi" not in result.out
    assert result.out.count("interactive: False") == 2
