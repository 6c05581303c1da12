// Tiered compilation through two views of one file, collection, faults as exceptions and children.
using System;
using System.Diagnostics;
using System.Threading;
using System.Threading.Tasks;

record Node(Node Left, Node Right) {
    static Node Tree(int depth) => depth == 0 ? new(null, null) : new(Tree(depth - 1), Tree(depth - 1));

    int Size() => Left is null ? 1 : 1 + Left.Size() + Right.Size();

    static string ThrownBy(Func<int> action) {
        try {
            return $"nothing {action()}";
        } catch (Exception thrown) {
            return thrown.GetType().Name;
        }
    }

    static async Task Main(string[] arguments) {
        long total = 0, racy = 0;
        Parallel.For(0, 100, i => racy = racy * 31 + Interlocked.Add(ref total, Tree(13).Size()) + i);
        GC.Collect();
        Console.WriteLine($"trees {total}\n~ racy {racy} {DateTime.UtcNow.Ticks}");
        Console.WriteLine(ThrownBy(() => Tree(0).Left.Size()));
        Console.WriteLine(ThrownBy(() => 1 / arguments.Length));
        await Task.Delay(20);
        await Process.Start("echo", "child").WaitForExitAsync();
    }
}
