/* The moment in MPI_Finalize at which a rank has made its last call.
 *
 * The library first deletes the attributes of COMM_SELF, the latest first, and their callbacks may
 * still communicate, as HDF5's and PETSc's do. So the moment comes when ours is deleted.
 */
#include <time.h>

#include "recorder.h"

enum {
    /* Naps of a millisecond between two checks that the watchers still answer. */
    NAPS = 10000
};

static bool has_attribute;

/* Open MPI's launcher may crash if a job is aborted while a rank is in the library's last barrier.
 * So a rank stays out of that until all have come. The others may need its progress meanwhile. */
static void wait_for_all_ranks(void)
{
    const Library *library = &recorder.library;
    int64_t question = 0;
    for (int naps = 0; recorder.record->watched && !may_finalize(); naps = (naps + 1) % NAPS) {
        if (naps == 0 && (!has_answered(question) || (question = ask_watcher()) < 0)) {
            return;
        }
        int flag;
        CALL_LIBRARY(iprobe, library->any_source, library->any_tag, library->world, (Word)&flag,
                     library->status_ignore);
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
}

static int on_delete(Word comm, int key, void *value, void *state)
{
    (void)comm, (void)key, (void)value, (void)state;
    if (recorder.record != NULL) {
        recorder.record->ending = FINALIZING;
        if (recorder.library.finalizes_together) {
            wait_for_all_ranks();
        }
    }
    return 0;
}

static int on_copy(Word comm, int key, void *state, void *value, void *copy, int *is_copied)
{
    (void)comm, (void)key, (void)state, (void)value, (void)copy;
    *is_copied = false;
    return 0;
}

void finalize_prepare(void)
{
    int key;
    has_attribute = CALL_LIBRARY(create_keyval, (Word)on_copy, (Word)on_delete, (Word)&key) == 0 &&
                    CALL_LIBRARY(set_attr, recorder.library.self, key) == 0;
}

void finalize_begin(void)
{
    if (!has_attribute) {
        recorder.record->ending = FINALIZING;
    }
}
