#include <cstdio>
#include <map>
#include <memory>
#include <string>

struct Plugin { int version = 2; };
static std::map<std::string, std::shared_ptr<Plugin>> plugins;

static bool has(const std::string &name) {
    return plugins[name] != nullptr; // FAULT
}

int main() {
    plugins["audio"] = std::make_shared<Plugin>();
    if (!has("video"))
        std::puts("no video");
    int total = 0;
    for (auto &[name, plugin] : plugins)
        total += plugin->version;
    return total != 2;
}
