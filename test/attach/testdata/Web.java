import com.sun.net.httpserver.HttpServer;
import java.net.InetSocketAddress;
import java.util.Arrays;
import java.util.concurrent.Executors;

/** Usage: Web PORT MEGABYTES. A service with that much live data, which answers each request with its path. */
public class Web {
    static byte[][] heap;

    public static void main(String[] args) throws Exception {
        heap = new byte[16 * Integer.parseInt(args[1])][1 << 16];
        for (int i = 0; i < heap.length; i++)
            Arrays.fill(heap[i], (byte) (i | 1));
        System.setProperty("sun.net.httpserver.nodelay", "true");
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])), 64);
        server.createContext("/", exchange -> {
            byte[] body = exchange.getRequestURI().getPath().getBytes();
            exchange.sendResponseHeaders(200, body.length);
            exchange.getResponseBody().write(body);
            exchange.close();
        });
        server.setExecutor(Executors.newFixedThreadPool(4));
        server.start();
    }
}
