// Use after move: a session's connection is handed to the log, and then used.
#include <cstdio>
#include <memory>
#include <vector>

struct Connection {
    int sent = 0;
    virtual ~Connection() = default;
    virtual void send(const char *text) { sent += std::puts(text); }
};

struct Session { std::unique_ptr<Connection> connection = std::make_unique<Connection>(); };

static std::vector<std::unique_ptr<Connection>> audited;

__attribute__((noinline)) static void audit(Session &session, int request)
{
    if (request % 4 == 3)
        audited.push_back(std::move(session.connection)); // FAULT
}

__attribute__((noinline)) static void reply(Session &session) { session.connection->send("ok"); }

int main()
{
    Session session;
    for (int request = 0; request < 6; request++) {
        audit(session, request);
        reply(session);
    }
    return 0;
}
