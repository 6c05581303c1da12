// Underflow: an unsigned position goes below zero, and `at` throws with nobody to catch it.
#include <cstdio>
#include <string>
#include <vector>

struct Cursor {
    size_t line = 0;

    __attribute__((noinline)) void page_down() { line += 10; }
    __attribute__((noinline)) void page_up() { line -= 12; } // FAULT
};

__attribute__((noinline)) static void draw(const std::vector<std::string> &text, const Cursor &cursor)
{
    std::puts(text.at(cursor.line).c_str());
}

int main()
{
    std::vector<std::string> text;
    for (int i = 0; i < 50; i++)
        text.push_back("line " + std::to_string(i));
    Cursor cursor;
    for (char key : std::string("dduduu")) {
        if (key == 'd')
            cursor.page_down();
        else
            cursor.page_up();
        draw(text, cursor);
    }
    return 0;
}
