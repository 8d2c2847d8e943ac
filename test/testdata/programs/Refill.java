import java.util.Arrays;

/** Refills a large array with the same values, while another thread looks at how often. */
public class Refill {
    static volatile boolean done;

    public static void main(String[] args) throws InterruptedException {
        long[] values = new long[8 << 20];
        long[] seen = new long[1];
        Thread watcher = new Thread(() -> {
            for (int looks = 0; looks < 6; looks++) {
                long frames = values[values.length - 1];
                seen[0] = seen[0] * 31 + frames;
                while (values[values.length - 1] == frames) {
                    java.util.concurrent.locks.LockSupport.parkNanos(1000000);
                }
            }
            done = true;
        });
        watcher.start();
        while (!done) {
            Arrays.fill(values, 0, values.length - 1024, 1);
            values[values.length - 1]++;
        }
        watcher.join();
        System.out.println("laps " + Long.toHexString(seen[0] ^ System.nanoTime()));
    }
}
