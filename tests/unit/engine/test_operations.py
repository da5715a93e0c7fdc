"""Operations that are made of others."""

from nuvec_mpi._engine.operations import AllOf, Operation


def test_a_second_reader_cannot_make_a_batch_look_done():
    class Watched(Operation):
        looks = 0

        @property
        def done(self):
            self.looks += 1
            if self.looks == 1:
                assert not batch.done  # as another thread may look at this moment
            return True

    batch = AllOf([Watched(), Operation()])
    assert not batch.done
