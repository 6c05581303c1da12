use crate::inferior::Inferior;

const CLASSES: &str = r#"
    size
    plain
    shop::Size::Small
    size == shop::Size::Large
    shop::SECOND
    stock => 12
    ::shop::stock => 12
    holder => {held = 5, static count = 6}
    shop::Holder<long>::count => 6
    empty
    diamond => {<Left> = {<Root> = {_vptr…Root = 0x… <…>, root = 1}, _vptr…Left = 0x…, side = 2}, <Right> = {_vptr…Right = 0x…, side = 3}, own = 4}
    diamond.root => 1
    diamond.Right::side => 3
    both.two
    both.made
    Both::LIMIT => 9
    (Second *)&both
    static_cast<Both *>(second)
    reinterpret_cast<Both *>(second) => (Both *) 0x… <both+8>
    (Second)both
    (Root *)&diamond == root => true
    this
    cash
    this->cash + count
    count
    &count
    item.id
    whatis item
    whatis &holder
    1 < 2
    cash < count > (0) => false
"#;

const LIBRARY: &str = r#"
    brief => "short"
    note => (const std::…string…&) "short"
    lengthy => 'x' <repeats 40 times>
    with_zero => "a\000b"
    view => "a view"
    wide => L"wide"
    brief[1] => 104 'h'
    brief == "short" && note != view => true
    brief.size() + view.length() => 11
    numbers => std::vector of length 3, capacity 3 = {1, 2, 3}
    nothing => std::vector of length 0, capacity 0
    many => std::vector of length 1000, capacity 1000 = {7, 7, …, 7...}
    /x numbers => std::vector of length 3, capacity 3 = {0x1, 0x2, 0x3}
    numbers[1] + numbers.back() + coins[1] => 10
    numbers[1..] => {2, 3}
    numbers[3] => Index 3 is out of bounds: the length is 3.
    sizeof nothing[0] => 4
    truths => std::vector<bool> of length 3, capacity 64 = {true, false, true}
    items[1].id => 2
    items => std::vector of length 2, capacity 2 = {{id = 1, name = "one"}, {id = 2, name = "two"}}
    rows[1][0] => 2
    fixed => {_M_elems = {4, 5, 6}}
    fixed[2] + fixed.size() => 9
    deque => std::deque with 100 elements = {99, 98, …, 1, 0}
    deque[70] => 29
    deque[34..38] => {65, 64, 63, 62}
    queue => std::queue wrapping: std::deque with 2 elements = {8, 9}
    list => std::__cxx11::list = {[0] = 1, [1] = 2}
    aligned => std::__cxx11::list = {[0] = {value = 7}}
    forward => std::forward_list = {[0] = 3, [1] = 4}
    ages => std::map with 3 elements = {["ann"] = 30, ["bob"] = 40, ["cy"] = 50}
    ages["bob"] => 40
    ages["dee"] => The map has no entry with that key.
    by_id[2].name => "two"
    repeated => std::multimap with 2 elements = {[1] = 2, [1] = 3}
    sorted => std::set with 3 elements = {[0] = 1, [1] = 2, [2] = 3}
    hashed => std::unordered_map with 1 element = {[7] = "seven"}
    hashed[7] => "seven"
    members => std::unordered_set with 1 element = {[0] = 5}
    unique => std::unique_ptr<Item> = {get() = 0x…}
    *unique => {id = 3, name = "three"}
    null == nullptr && !null && unique => true
    shared => std::shared_ptr<Item> (use count 2, weak count 1) = {get() = 0x…}
    shared->name => "four"
    shared == sharer => true
    unshared => std::shared_ptr<Item> (empty) = {get() = 0x0}
    weak => std::weak_ptr<Item> (use count 2, weak count 1) = {get() = 0x…}
    some => std::optional<int> = {[contained value] = 5}
    none => std::optional<int> [no contained value]
    *some + none.has_value() => 5
    either => std::variant<…> [index 1] = {"right"}
    pair => {first = 1, second = "uno"}
    tuple => std::tuple containing = {[0] = 1, [1] = 99 'c', [2] = {<No data fields>}}
    counter => std::atomic<int> = { 8 }
    in_vector => 2
    in_vector[1] + *in_list + in_map->second => 44
    in_table => {first = 7, second = "seven"}
    past_table => non-dereferenceable iterator
    in_table != past_table => true
    listed => std::initializer_list of length 2 = {1, 2}
    (*(std::map<std::string, int> *)&ages)["cy"] + sizeof(std::vector<int>) => 74
    counter + ready => 9
    (*(std::vector<int, std::allocator<int>> *)&numbers)[0] => 1
"#;

#[test]
fn classes_and_library_types_are_readable() {
    for build in ["g++ -O0", "g++ -O2 -gdwarf-4", "clang++ -O0", "clang++ -O2"] {
        let mut inferior = Inferior::at(&format!("{build} -std=c++17 classes.cpp"), "inside");
        inferior.check(build, &format!("{CLASSES}{LIBRARY}"));
        if build.ends_with("-O0") {
            inferior.run_to_marker("lambda");
            inferior.check(build, "cash + count => 102");
        }
    }
}

#[test]
fn calls_choose_overloads_and_overriders() {
    let calls = "
        twice(2) => 4
        twice(2.0) => 4.5
        root->kind() => 4
        (int)memcmp(brief.data(), view.data(), 1) > 0 => true
        plus(5) => 105
        this->plus(count) => 102
        both.absent() => Cannot call absent…
    ";
    Inferior::at("g++ -std=c++17 classes.cpp", "inside").check("calls", calls);
}

#[test]
fn results_are_found_by_their_class() {
    let results = [
        ("narrow", r"-3 '\375'"),
        ("single", "1.5"),
        ("extended", "2.25"),
        ("wide", "1180591620717411303424"),
        ("small", "{a = 1, b = 2}"),
        ("floats", "{x = 1, y = 2, z = 3}"),
        ("mixed", "{real = 0.5, whole = 7}"),
        ("shared", "{real = 0.5, whole = 7}"),
        ("large", "{a = 1, b = 2, c = 3}"),
        ("owner", "{handle = 4}"),
        ("defaulted", "{handle = 5}"),
        ("unaligned", "{tag = 117 'u', number = 6}"),
        ("text", "\"returned\""),
    ];
    for compiler in ["g++", "clang++"] {
        let mut inferior = Inferior::start(&format!("{compiler} results.cpp"));
        assert_eq!(inferior.result_of("nothing"), None);
        for (function, result) in results {
            assert_eq!(
                inferior.result_of(function).as_deref(),
                Some(result),
                "{compiler} {function}"
            );
        }
    }
}
