/* HTTP senders that cost next to no CPU, so that the subject has the machine.
 *
 *     senders PORT SENDERS REQUESTS EACH REQUEST EXPECTED
 *
 * Each sender has a connection, and waits for one answer before its next request. "@@@@@@@@" in
 * REQUEST becomes a number that names a conversation, and a sender takes a new one after EACH
 * requests. Every answer must be 2xx and hold EXPECTED. The program prints the seconds it took.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum { MOST_SENDERS = 256, ANSWER_BYTES = 8192, PATIENCE_MS = 30000 };

static struct sender {
    int socket, sent, conversation, filled;
    char answer[ANSWER_BYTES];
} senders[MOST_SENDERS];

static char *request;
static int each, conversations;

static void fail(const char *problem, const char *detail) {
    fprintf(stderr, "senders: %s %s\n", problem, detail);
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void send_next(struct sender *sender, char *name) {
    char digits[16];
    if (sender->sent++ % each == 0) sender->conversation = conversations++;
    snprintf(digits, sizeof digits, "%08d", sender->conversation);
    memcpy(name, digits, 8);
    sender->filled = 0;
    ssize_t size = strlen(request);
    if (write(sender->socket, request, size) != size) fail("a request was not sent", "");
}

static int is_whole(struct sender *sender) {
    char *body = strstr(sender->answer, "\r\n\r\n");
    if (!body) return 0;
    char *length = strcasestr(sender->answer, "content-length:");
    if (!length) return strstr(body, "\r\n0\r\n\r\n") != NULL;
    return sender->answer + sender->filled >= body + 4 + atoi(length + strlen("content-length:"));
}

int main(int count, char **words) {
    if (count != 7) fail("usage: senders PORT SENDERS REQUESTS EACH REQUEST EXPECTED", "");
    int at_once = atoi(words[2]), total = atoi(words[3]), sent = 0, answered = 0, on = 1;
    each = atoi(words[4]);
    request = words[5];
    char *name = strstr(request, "@@@@@@@@");
    if (!name || at_once > MOST_SENDERS || at_once > total) fail("bad arguments", "");

    struct sockaddr_in address = {AF_INET, htons(atoi(words[1])), {htonl(INADDR_LOOPBACK)}};
    int poller = epoll_create1(0);
    for (struct sender *sender = senders; sender < senders + at_once; sender++) {
        sender->socket = socket(AF_INET, SOCK_STREAM, 0);
        setsockopt(sender->socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        if (connect(sender->socket, (void *)&address, sizeof address)) fail("no connection", "");
        struct epoll_event readable = {EPOLLIN, {.ptr = sender}};
        epoll_ctl(poller, EPOLL_CTL_ADD, sender->socket, &readable);
    }

    double started = now();
    for (; sent < at_once; sent++) send_next(&senders[sent], name);
    while (answered < total) {
        struct epoll_event ready[MOST_SENDERS];
        int found = epoll_wait(poller, ready, MOST_SENDERS, PATIENCE_MS);
        if (found <= 0) fail("no answer came", "");
        for (int index = 0; index < found; index++) {
            struct sender *sender = ready[index].data.ptr;
            int room = ANSWER_BYTES - 1 - sender->filled;
            ssize_t size = read(sender->socket, sender->answer + sender->filled, room);
            if (size <= 0) fail("a connection ended after", sender->answer);
            sender->answer[sender->filled += size] = '\0';
            if (!is_whole(sender)) continue;
            if (strncmp(sender->answer, "HTTP/1.1 2", 10) || !strstr(sender->answer, words[6]))
                fail("a wrong answer:", sender->answer);
            answered++;
            if (sent < total) {
                sent++;
                send_next(sender, name);
            }
        }
    }
    printf("%f\n", now() - started);
}
