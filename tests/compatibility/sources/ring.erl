%% Message passing on all schedulers, collection, tables, timers, sockets, ports and new code.
-module(ring).
-export([main/0]).

relay(Next) ->
    receive N -> Next ! N + 1, relay(Next) end.

lap(First, N) ->
    First ! N,
    receive Back -> Back end.

tree(0) -> leaf;
tree(Depth) -> {tree(Depth - 1), tree(Depth - 1)}.

count(leaf) -> 1;
count({Left, Right}) -> 1 + count(Left) + count(Right).

churn(Table) ->
    [ets:update_counter(Table, nodes, count(tree(12))) || _ <- lists:seq(1, 40)].

load(Answer) ->
    Forms = [{attribute, 1, module, fresh}, {attribute, 1, export, [{answer, 0}]},
             {function, 1, answer, 0, [{clause, 1, [], [], [{integer, 1, Answer}]}]}],
    {ok, fresh, Code} = compile:forms(Forms),
    code:purge(fresh),
    {module, fresh} = code:load_binary(fresh, "fresh", Code),
    fresh:answer().

echo() ->
    Options = [binary, {active, false}, {ip, {127, 0, 0, 1}}],
    {ok, Listener} = gen_tcp:listen(0, Options),
    {ok, Port} = inet:port(Listener),
    {ok, Client} = gen_tcp:connect({127, 0, 0, 1}, Port, Options),
    {ok, Server} = gen_tcp:accept(Listener),
    ok = gen_tcp:send(Client, <<"ping">>),
    gen_tcp:recv(Server, 4).

main() ->
    First = lists:foldl(fun(_, Next) -> spawn(fun() -> relay(Next) end) end, self(), lists:seq(1, 1000)),
    io:format("ring ~p~n", [lists:foldl(fun(_, N) -> lap(First, N) end, 0, lists:seq(1, 50))]),
    Table = ets:new(totals, [public, {write_concurrency, true}]),
    ets:insert(Table, {nodes, 0}),
    Workers = [spawn_monitor(fun() -> churn(Table), exit(Id) end) || Id <- lists:seq(1, 8)],
    Order = [receive {'DOWN', _, process, _, Id} -> Id end || _ <- Workers],
    io:format("~~ order ~w ~p~n", [Order, erlang:monotonic_time()]),
    io:format("trees ~p~n", [ets:lookup(Table, nodes)]),
    erlang:send_after(20, self(), tick),
    receive tick -> ok end,
    io:format("~p ~p ~s", [[load(N) || N <- [1, 2, 3]], echo(), os:cmd("echo child")]),
    halt().
