// Each way in which C++ names a function.
#include <string>

volatile int sink, two = 2;

namespace ns {
enum Plain { first_plain };
enum class Scoped { first_scoped };
int counter = 3;

struct K {
    struct Nested { long inside; } nested;
    static int instances;
    K() { sink = 1; }
    ~K() { sink = 2; }
    void f(int x) { sink = x; }
    void f(const char *text) const;
    bool operator<(const K &) const { return sink; }
    int operator()(int x) { return sink = x; }
    operator long() const { return sink = 6; }
};
int K::instances = 1;

void K::f(const char *text) const
{
    sink = text[0];
}

template <class T> T twice(T x)
{
    sink = x; // twice
    return x + x;
}

template <class T> __attribute__((noinline)) void repeat(T count)
{
    for (T i = 0; i < count; i++)
        sink = i; // template-body
    sink = count; // template-last
}

template <class T> struct Box {
    T content;
    T get() { sink = 4; return content; }
};

std::string tagged() { return std::string(two, 'x'); }
}

namespace {
void hidden(int x) { sink = x; }
void hidden(double x) { sink = x; }
}

__attribute__((noinline)) int with_lambda(int x)
{
    auto add = [&](int y) {
        sink = y; // lambda-first
        return x + y; // lambda-last
    };
    int sum = add(two); // after-lambda
    sum += add(sum); // second-call
    return sum; // lambda-caller-last
}

int main()
{
    __asm__ volatile("int3");
    ns::K k;
    k.f(1);
    k.f(2);
    k.f("text");
    sink = (k < k) + k(3) + long(k);
    sink = ns::twice<int>(two) + ns::twice<double>(two) + ns::twice<int>(sink);
    sink = ns::Box<int>{1}.get() + ns::Box<char>{2}.get();
    sink = ns::tagged().size();
    ns::repeat<int>(two);
    hidden(1);
    hidden(2.0);
    volatile ns::Plain plain = ns::first_plain;
    volatile ns::Scoped scoped = ns::Scoped::first_scoped;
    sink = with_lambda(plain + int(scoped));
}
