/* A thread that does what the watcher asks of this rank. It needs no GIL.
 *
 * Each request is one byte; `_compat/delegation/record.py` lists them.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "recorder.h"

_Noreturn void abort_job(int code)
{
    recorder.record->ending = ABORTING;
    CALL_LIBRARY(abort, recorder.library.world, code);
    _exit(code); /* MPICH returns once it has told the launcher */
}

static _Atomic int64_t releases;
static atomic_bool all_are_finalizing;

bool has_answered(int64_t question)
{
    return releases >= question;
}

bool may_finalize(void)
{
    return all_are_finalizing;
}

/* Have the ranks' calls compared now. Return whether that was done in time, and found no fault. */
bool consult_watcher(double seconds)
{
    int64_t question = ask_watcher();
    for (int naps = 0; naps < seconds * 1000 && !has_answered(question); naps++) {
        if (!recorder.record->watched) {
            break;
        }
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    return question > 0 && has_answered(question);
}

#ifdef __linux__

#include <linux/futex.h>

static int watcher = -1;

static void read_task_file(long tid, const char *name, char *text, size_t size)
{
    snprintf(text, size, "/proc/self/task/%ld/%s", tid, name);
    int file = open(text, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? 0 : read(file, text, size - 1);
    text[length > 0 ? length : 0] = '\0';
    if (file >= 0) {
        close(file);
    }
}

/* Return whether only another thread of this process can wake a thread. Count its turns so far. */
static bool is_idle(long tid, int64_t *switches)
{
    char text[256];
    long number, turns = 0;
    unsigned long op, timeout;
    read_task_file(tid, "schedstat", text, sizeof text);
    *switches += sscanf(text, "%*s %*s %ld", &turns) == 1 ? turns : 0;
    read_task_file(tid, "syscall", text, sizeof text);
    if (sscanf(text, "%ld %*s %lx %*s %lx", &number, &op, &timeout) != 3 || number != SYS_futex) {
        return false;
    }
    op = (uint32_t)op & ~(uint32_t)FUTEX_CLOCK_REALTIME;
    return timeout == 0 && (op == FUTEX_WAIT_PRIVATE || op == FUTEX_WAIT_BITSET_PRIVATE);
}

static bool is_accounted_for(const RankRecord *record, long tid)
{
    for (int at = 0; at < EXCUSED; at++) {
        if (record->excused[at] == tid) {
            return true;
        }
    }
    for (int at = 0; at < THREADS; at++) {
        if (record->tids[at] == tid && record->threads[at].call != 0) {
            return true;
        }
    }
    return tid == syscall(SYS_gettid);
}

/* Look for a thread that is outside MPI, and could yet call it by itself. */
static void take_census(RankRecord *record)
{
    int64_t switches = 0;
    DIR *folder = opendir("/proc/self/task");
    int64_t active = folder == NULL ? -1 : 0;
    for (struct dirent *entry; active == 0 && (entry = readdir(folder)) != NULL;) {
        long tid = atol(entry->d_name);
        if (tid > 0 && !is_accounted_for(record, tid) && !is_idle(tid, &switches)) {
            active = tid;
        }
    }
    if (folder != NULL) {
        closedir(folder);
    }
    record->active_thread = active;
    record->switches = switches;
    record->censuses++;
}

static void *respond(void *argument)
{
    RankRecord *record = argument;
    char request;
    ssize_t length;
    while ((length = read(watcher, &request, 1)) == 1 || (length < 0 && errno == EINTR)) {
        if (length < 0) {
            continue;
        } else if (request == 'c') {
            take_census(record);
        } else if (request == 'r') {
            releases++;
        } else if (request == 'f') {
            all_are_finalizing = true;
        } else if (request == 'a' && record->ending != FINALIZING && record->ending != FINALIZED) {
            abort_job((int)record->exit_code);
        } else if (request == 'a' || request == 'x') {
            _exit((int)record->exit_code);
        }
    }
    record->watched = false;
    return NULL;
}

static void forget_in_child(void)
{
    if (recorder.record != NULL) {
        recorder.record = NULL;
        close(watcher);
        if (recorder.library.trace >= 0) {
            close((int)recorder.library.trace);
        }
    }
}

bool responder_start(int socket)
{
    sigset_t all, before;
    pthread_t thread;
    watcher = socket;
    recorder.record->watched = true;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool has_started = pthread_create(&thread, NULL, respond, recorder.record) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (has_started) {
        pthread_detach(thread);
        pthread_atfork(NULL, NULL, forget_in_child);
    }
    return has_started;
}

/* Begin a consultation. Return its number, or -1 if the watcher is lost. */
int64_t ask_watcher(void)
{
    static _Atomic int64_t questions;
    int64_t number = ++questions;
    return send(watcher, "?", 1, MSG_NOSIGNAL) == 1 ? number : -1;
}

#else

bool responder_start(int socket)
{
    (void)socket;
    return false;
}

int64_t ask_watcher(void)
{
    return -1;
}

#endif
