import java.util.function.LongUnaryOperator;

/** Each new operator invalidates the code that was compiled for the ones before. */
public class Recompile {
    static volatile LongUnaryOperator operator = x -> x + 1;
    static volatile boolean stop;
    static long shared;

    static long hot(long x) {
        LongUnaryOperator f = operator;
        for (int i = 0; i < 2000; i++) x = f.applyAsLong(x);
        return x;
    }

    public static void main(String[] args) throws Exception {
        Thread other = new Thread(() -> { while (!stop) shared += hot(shared) & 1; });
        other.start();
        LongUnaryOperator[] all = {x -> x * 3 + 1, x -> x ^ x >> 3, x -> new long[] {x, 1}[(int) x & 1] + 7};
        for (LongUnaryOperator next : all) {
            for (int i = 0; i < 600; i++) shared += hot(i) & 3;
            operator = next;
        }
        System.gc();
        stop = true;
        other.join();
        System.out.println("laps " + System.nanoTime() + " " + shared);
    }
}
