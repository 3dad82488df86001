/* The ways in which a job's libraries handle SIGBUS. Each handler says what it was given. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static struct sigaction earlier;

static void say(const char *who, int code)
{
    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    // NOLINTNEXTLINE(bugprone-signal-handler): the signal never interrupts stdio here
    dprintf(1, "%s: code %d, blocks %d %d\n", who, code, sigismember(&mask, SIGBUS),
            sigismember(&mask, SIGUSR1));
}

static void detailed(int number, siginfo_t *info, void *context)
{
    say(number == SIGBUS && context ? "detailed" : "wrong", info->si_code);
    _exit(41);
}

static void plain(int number)
{
    say("plain", number);
    _exit(42);
}

static void returning(int number)
{
    say("returning", number);
}

static void passing_on(int number)
{
    say("passing on", number);
    earlier.sa_handler(number);
}

void with_sigaction(void)
{
    struct sigaction action = {.sa_sigaction = detailed, .sa_flags = SA_SIGINFO | SA_NODEFER};
    sigaddset(&action.sa_mask, SIGUSR1);
    sigaction(SIGBUS, &action, NULL);
}

void with_signal(void)
{
    dprintf(1, "was default: %d\n", signal(SIGBUS, plain) == SIG_DFL);
}

void once(void)
{
    sigaction(SIGBUS, &(struct sigaction){.sa_handler = returning, .sa_flags = SA_RESETHAND}, NULL);
}

void chained(void)
{
    sigaction(SIGBUS, &(struct sigaction){.sa_handler = passing_on}, &earlier);
}

void describe(void)
{
    struct sigaction now;
    sigaction(SIGBUS, NULL, &now);
    dprintf(1, "default %d, plain %d, flags %x\n", now.sa_handler == SIG_DFL,
            now.sa_handler == plain, now.sa_flags & (SA_SIGINFO | SA_RESETHAND | SA_RESTART));
}
