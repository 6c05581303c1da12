import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.List;
import java.util.concurrent.*;
import java.util.function.IntUnaryOperator;
import java.util.stream.IntStream;

/** Collection, compilation and deoptimisation, faults as exceptions, safepoints and children. */
public class Churn {
    record Node(Node left, Node right) {
        static Node tree(int depth) {
            return depth == 0 ? new Node(null, null) : new Node(tree(depth - 1), tree(depth - 1));
        }

        int size() {
            return left == null ? 1 : 1 + left.size() + right.size();
        }
    }

    static long racy;
    static volatile boolean stop;

    static long churn(int id) {
        Node[] kept = new Node[8];
        long total = 0;
        for (int i = 0; i < 100; i++) {
            total += (kept[i % 8] = Node.tree(13)).size();
            racy = racy * 31 + id;
        }
        return total;
    }

    static long apply(IntUnaryOperator operator, int[] values) {
        long sum = 0;
        for (int value : values) sum += operator.applyAsInt(value);
        return sum;
    }

    static int recurse(int depth) {
        return recurse(depth + 1) + 1;
    }

    static String thrownBy(Callable<?> action) {
        try {
            return "nothing " + action.call();
        } catch (Throwable thrown) {
            return thrown.getClass().getSimpleName();
        }
    }

    public static void main(String[] arguments) throws Exception {
        Thread spinner = new Thread(() -> { while (!stop) Thread.onSpinWait(); });
        spinner.start();
        System.gc();
        System.out.println("stacks " + Thread.getAllStackTraces().containsKey(spinner));
        stop = true;

        System.out.println("trees " + IntStream.range(0, 4).parallel().mapToLong(Churn::churn).sum());
        System.out.println("~ racy " + racy + " " + System.nanoTime() + " " + new Object().hashCode());

        int[] values = IntStream.range(1, 1000).toArray();
        long sum = 0;
        for (IntUnaryOperator each : List.<IntUnaryOperator>of(x -> x + 1, x -> x * x, x -> 5000 / x)) {
            for (int i = 0; i < 5000; i++) sum += apply(each, values);
        }
        System.out.println("compiled " + sum);
        System.out.println(thrownBy(() -> apply(null, values)));
        System.out.println(thrownBy(() -> apply(x -> 5000 / x, new int[1])));
        for (int i = 0; i < 3; i++) System.out.println(thrownBy(() -> recurse(0)));
        System.out.println(thrownBy(() -> new long[1 << 28]));

        var options = new StandardOpenOption[] {
            StandardOpenOption.CREATE, StandardOpenOption.READ, StandardOpenOption.WRITE
        };
        try (FileChannel file = FileChannel.open(Path.of("mapped"), options)) {
            var mapped = file.map(FileChannel.MapMode.READ_WRITE, 0, 1 << 20).asIntBuffer();
            while (mapped.hasRemaining()) mapped.put(mapped.position());
            System.out.println("mapped " + mapped.get(12345));
        }

        Process child = new ProcessBuilder("sh", "-c", "echo child; exit 3").start();
        System.out.println(new String(child.getInputStream().readAllBytes()).trim() + " " + child.waitFor());
        ScheduledExecutorService timer = Executors.newScheduledThreadPool(2);
        CountDownLatch ticks = new CountDownLatch(20);
        timer.scheduleAtFixedRate(ticks::countDown, 0, 2, TimeUnit.MILLISECONDS);
        ticks.await();
        timer.shutdownNow();
    }
}
