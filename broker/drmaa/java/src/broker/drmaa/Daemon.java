package broker.drmaa;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.net.UnixDomainSocketAddress;
import java.nio.channels.Channels;
import java.nio.channels.SocketChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.locks.LockSupport;
import org.ggf.drmaa.DrmCommunicationException;
import org.ggf.drmaa.DrmaaException;
import org.ggf.drmaa.DrmsInitException;

/** This finds or starts the daemon and calls it. Each call has its own connection, so threads may share it. */
final class Daemon {
    private static final int LONGEST_SOCKET_PATH = 100;
    private static final long RETRY_MS = 50;
    // This long is left to whoever restarts a daemon, before one is started here.
    private static final long RESTART_GRACE_MS = 3000;
    private static final long SHORT_TRY_MS = 1000;
    private static final int MAX_SHORT_TRIES = 5;

    private final Path socket = directory().resolve("broker.sock");

    static String userHome() {
        return variable("HOME").isEmpty() ? System.getProperty("user.home") : variable("HOME");
    }

    /**
     * Repeats the call until its whole reply has come; the token makes that safe. An interrupt is kept for the
     * caller and ends nothing, since giving up could lose a job's id or its reaped result.
     */
    List<String> call(String name, String session, Object... arguments) throws DrmaaException {
        byte[] body = Wire.body(UUID.randomUUID().toString().replace("-", ""), session, arguments);
        boolean interrupted = Thread.interrupted();
        long firstTry = now();
        int shortTries = 0;
        try {
            for (boolean again = false; ; again = true) {
                long began = now();
                try (SocketChannel channel = connect(name, again ? RESTART_GRACE_MS : 0)) {
                    began = now();
                    String target = again ? name + "?again=" + (began - firstTry) : name;
                    Channels.newOutputStream(channel).write(Wire.request(target, body));
                    return Wire.results(Channels.newInputStream(channel).readAllBytes());
                } catch (IOException lost) {
                    if (Thread.interrupted()) {
                        interrupted = true;
                        continue;
                    }
                    shortTries = now() - began < SHORT_TRY_MS ? shortTries + 1 : 0;
                    if (shortTries == MAX_SHORT_TRIES) {
                        throw unreachable(name, "the daemon on " + socket + " keeps hanging up (" + lost.getMessage()
                                + "); see " + socket.resolveSibling("broker.log"));
                    }
                    pause();
                }
            }
        } finally {
            if (interrupted) {
                Thread.currentThread().interrupt();
            }
        }
    }

    private SocketChannel connect(String call, long graceMs) throws IOException, DrmaaException {
        long deadline = now() + graceMs;
        for (boolean started = false; ; ) {
            try {
                return dial();
            } catch (IOException absent) {
                if (Thread.currentThread().isInterrupted()) {
                    throw absent;
                } else if (started) {
                    throw unreachable(call, "cannot use the socket " + socket + ": " + absent.getMessage());
                } else if (now() < deadline) {
                    pause();
                } else {
                    start(call);
                    started = true;
                }
            }
        }
    }

    private SocketChannel dial() throws IOException {
        if (socket.toString().getBytes(UTF_8).length <= LONGEST_SOCKET_PATH) {
            return SocketChannel.open(UnixDomainSocketAddress.of(socket));
        }
        Path link = Files.createTempDirectory("broker").resolve("s");
        try {
            return SocketChannel.open(UnixDomainSocketAddress.of(Files.createSymbolicLink(link, socket)));
        } finally {
            Files.deleteIfExists(link);
            Files.delete(link.getParent());
        }
    }

    private void start(String call) throws DrmaaException {
        try (InputStream python = Daemon.class.getResourceAsStream("python.txt")) {
            ProcessBuilder starter =
                    new ProcessBuilder(new String(python.readAllBytes(), UTF_8), "-P", "-m", "broker", "socket")
                            .redirectInput(new File("/dev/null"))
                            .redirectOutput(ProcessBuilder.Redirect.DISCARD);
            starter.environment().keySet().removeAll(Set.of("PYTHONPATH", "PYTHONHOME"));
            Process process = starter.start();
            String complaint = new String(process.getErrorStream().readAllBytes(), UTF_8);
            if (process.onExit().join().exitValue() != 0) {
                throw unreachable(call, complaint.strip());
            }
        } catch (IOException error) {
            throw unreachable(call, "cannot start the daemon (" + error.getMessage()
                    + "); start it with `broker socket`, or get a new jar from `broker drmaa jar`");
        }
    }

    private static DrmaaException unreachable(String call, String diagnosis) {
        return call.equals("init") ? new DrmsInitException(diagnosis) : new DrmCommunicationException(diagnosis);
    }

    private static Path directory() {
        String home = variable("BROKER_HOME");
        if (home.equals("~") || home.startsWith("~/")) {
            return Path.of(userHome(), home.substring(1)).normalize();
        }
        if (!home.isEmpty()) {
            return Path.of(home).toAbsolutePath().normalize();
        }
        Path service = Path.of("/run/broker");
        Path chosen = Path.of(variable("XDG_CONFIG_HOME"));
        Path config = (chosen.isAbsolute() ? chosen : Path.of(userHome(), ".config")).resolve("broker/broker.toml");
        if (service.resolve("broker.sock").toFile().exists() && !config.toFile().exists()) {
            return service;
        }
        Path state = Path.of(variable("XDG_STATE_HOME"));
        return (state.isAbsolute() ? state : Path.of(userHome(), ".local", "state")).resolve("broker");
    }

    private static String variable(String name) {
        return System.getenv().getOrDefault(name, "");
    }

    private static long now() {
        return System.nanoTime() / 1_000_000;
    }

    private static void pause() {
        LockSupport.parkNanos(MILLISECONDS.toNanos(RETRY_MS));
    }
}
