import static junit.framework.Assert.assertEquals;
import static junit.framework.Assert.assertFalse;
import static junit.framework.Assert.assertNull;
import static junit.framework.Assert.assertTrue;
import static org.ggf.drmaa.Session.*;

import java.nio.file.Files;
import java.nio.file.Path;
import java.time.*;
import java.util.*;
import java.util.concurrent.*;
import org.ggf.drmaa.*;

/** Each method is one use of the binding, run by name in a directory of its own. */
public class Scenarios {
    interface Action {
        void run() throws Exception;
    }

    static final Session session = SessionFactory.getFactory().getSession();

    public static void main(String[] args) throws Throwable {
        try {
            Scenarios.class.getDeclaredMethod(args[0]).invoke(null);
        } catch (java.lang.reflect.InvocationTargetException failure) {
            failure.getCause().printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    static void opening() throws Exception {
        try {
            session.init("");
            System.out.println(session.getContact());
        } catch (DrmsInitException refusal) {
            System.out.println(refusal.getMessage());
        }
    }

    static void sessions() throws Exception {
        assertEquals(new Version(1, 0), session.getVersion());
        assertTrue(session.getDrmSystem().contains("broker"));
        assertTrue(session.getDrmaaImplementation().contains("broker"));
        refused(NoActiveSessionException.class, "init", session::createJobTemplate);
        refused(InvalidContactStringException.class, "nonsense", () -> session.init("nonsense"));
        session.init(null);
        refused(AlreadyActiveSessionException.class, "exit", () -> session.init(null));
        String contact = session.getContact();
        String id = session.runJob(sh("exit 3"));
        session.exit();
        refused(NoActiveSessionException.class, "init", session::exit);

        session.init(contact);
        JobInfo info = session.wait(JOB_IDS_SESSION_ANY, TIMEOUT_WAIT_FOREVER);
        assertEquals(id, info.getJobId());
        assertEquals(3, info.getExitStatus());
        assertTrue(info.getResourceUsage().containsKey("end_time"));
        refused(InvalidJobException.class, id, () -> session.wait(id, TIMEOUT_NO_WAIT));
    }

    static void text() throws Exception {
        session.init(null);
        JobTemplate template = session.createJobTemplate();
        template.setRemoteCommand("sh");
        template.setArgs(List.of("-c", "printf '[%s]' \"$@\" \"$V\"; cat; echo oops >&2", "sh", "", "é 😀\n$(x)'"));
        template.setJobEnvironment(Map.of("V", "a=b\r\n"));
        Files.writeString(Path.of("in"), "input");
        template.setWorkingDirectory(System.getProperty("user.dir"));
        template.setInputPath(":in");
        template.setOutputPath(":out");
        template.setErrorPath(":err");
        assertEquals(0, session.wait(session.runJob(template), TIMEOUT_WAIT_FOREVER).getExitStatus());
        assertEquals("[][é 😀\n$(x)'][a=b\r\n]input", Files.readString(Path.of("out")));
        assertEquals("oops\n", Files.readString(Path.of("err")));
    }

    static void templates() throws Exception {
        session.init(null);
        JobTemplate template = sh("true");
        assertEquals(21, template.getAttributeNames().size());
        assertNull(template.getDeadlineTime());
        PartialTimestamp deadline = new PartialTimestampFormat().parse("2099/01/02 03:04 -03:30");
        template.setDeadlineTime(deadline);
        assertEquals(deadline.getTime(), template.getDeadlineTime().getTime());
        template.setTransferFiles(new FileTransferMode(true, false, true));
        assertEquals(new FileTransferMode(true, false, true), template.getTransferFiles());
        template.setHardWallclockTimeLimit(400);
        template.setSoftWallclockTimeLimit(300);
        template.setHardRunDurationLimit(200);
        template.setSoftRunDurationLimit(100);
        refused(InvalidAttributeValueException.class, "-1", () -> template.setSoftRunDurationLimit(-1));
        assertEquals(List.of(400L, 300L, 200L, 100L), List.of(
                template.getHardWallclockTimeLimit(), template.getSoftWallclockTimeLimit(),
                template.getHardRunDurationLimit(), template.getSoftRunDurationLimit()));

        refused(IllegalArgumentException.class, "NUL", () -> template.setJobName("a\0b"));
        refused(IllegalArgumentException.class, "A=B", () -> template.setJobEnvironment(Map.of("A=B", "c")));
        refused(NullPointerException.class, "null", () -> template.setArgs(Arrays.asList("a", null)));
        assertEquals(List.of("-c", "true"), template.getArgs());
        refused(DrmaaException.class, "--no-such-option", () -> {
            template.setNativeSpecification("--no-such-option");
            session.runJob(template);
        });
        session.deleteJobTemplate(template);
        refused(InvalidJobTemplateException.class, "deleted", () -> session.runJob(template));

        JobTemplate unset = sh("true");
        unset.setRemoteCommand(null);
        refused(DrmaaException.class, "command", () -> session.runJob(unset));
    }

    static void tooLarge() throws Exception {
        session.init(null);
        JobTemplate template = session.createJobTemplate();
        refused(DrmCommunicationException.class, "64 MiB", () -> template.setJobName("x".repeat(65 << 20)));
    }

    static void controls() throws Exception {
        session.init(null);
        JobTemplate template = sh("sleep 600");
        template.setJobSubmissionState(JobTemplate.HOLD_STATE);
        String id = session.runJob(template);
        String neverRun = session.runJob(template);
        assertEquals(USER_ON_HOLD, session.getJobProgramStatus(id));
        refused(ExitTimeoutException.class, "", () -> session.wait(id, TIMEOUT_NO_WAIT));
        refused(SuspendInconsistentStateException.class, id, () -> session.control(id, SUSPEND));
        refused(ResumeInconsistentStateException.class, id, () -> session.control(id, RESUME));
        steer(id, RELEASE, RUNNING);
        refused(HoldInconsistentStateException.class, id, () -> session.control(id, HOLD));
        refused(ReleaseInconsistentStateException.class, id, () -> session.control(id, RELEASE));
        steer(id, SUSPEND, USER_SUSPENDED);
        steer(id, RESUME, RUNNING);
        session.control(JOB_IDS_SESSION_ALL, TERMINATE);
        JobInfo killed = session.wait(id, TIMEOUT_WAIT_FOREVER);
        assertTrue(killed.hasSignaled() && !killed.hasExited() && !killed.wasAborted());
        assertTrue(killed.getTerminatingSignal().startsWith("SIG"));
        refused(IllegalStateException.class, "hasExited", killed::getExitStatus);
        assertTrue(session.wait(neverRun, TIMEOUT_WAIT_FOREVER).wasAborted());
    }

    /** The start time is meant in its own zone, which is not the daemon's. */
    static void startTime() throws Exception {
        session.init(null);
        ZonedDateTime soon = ZonedDateTime.now(ZoneId.of("Asia/Kathmandu")).plusSeconds(2);
        PartialTimestamp time = new PartialTimestamp(TimeZone.getTimeZone(soon.getZone()));
        time.set(soon.getYear() % 100, soon.getMonthValue() - 1, soon.getDayOfMonth());
        time.set(PartialTimestamp.CENTURY, soon.getYear() / 100);
        time.set(Calendar.HOUR_OF_DAY, soon.getHour());
        time.set(Calendar.MINUTE, soon.getMinute());
        time.set(Calendar.SECOND, soon.getSecond());
        JobTemplate template = sh("test $(date +%s) -ge " + soon.toEpochSecond());
        template.setStartTime(time);
        assertEquals(0, session.wait(session.runJob(template), 120).getExitStatus());
    }

    static void threads() throws Exception {
        session.init(null);
        JobTemplate template = sh("true");
        Callable<String> submitAndReap = () -> {
            session.runJob(template);
            return session.wait(JOB_IDS_SESSION_ANY, TIMEOUT_WAIT_FOREVER).getJobId();
        };
        Set<String> reaped = new HashSet<>();
        for (Future<String> id : Executors.newFixedThreadPool(8).invokeAll(Collections.nCopies(24, submitAndReap))) {
            reaped.add(id.get());
        }
        assertEquals(24, reaped.size());
        refused(InvalidJobException.class, "", () -> session.wait(JOB_IDS_SESSION_ANY, TIMEOUT_WAIT_FOREVER));
    }

    static void interruptsAndExit() throws Exception {
        session.init(null);
        JobTemplate template = sh("true");
        template.setJobSubmissionState(JobTemplate.HOLD_STATE);
        Thread.currentThread().interrupt();
        String id = session.runJob(template);
        assertTrue(Thread.interrupted());

        FutureTask<Boolean> waiting = new FutureTask<>(
                () -> session.wait(id, TIMEOUT_WAIT_FOREVER).hasExited() && Thread.interrupted());
        blocked(waiting).interrupt();
        session.control(id, RELEASE);
        assertTrue(waiting.get());

        String held = session.runJob(template);
        FutureTask<JobInfo> abandoned = new FutureTask<>(() -> session.wait(held, TIMEOUT_WAIT_FOREVER));
        blocked(abandoned);
        session.exit();
        refused(ExecutionException.class, "NoActiveSessionException", abandoned::get);
    }

    /** Prints a held job's id once a wait for it is blocked, and later its exit status. */
    static void longWait() throws Exception {
        session.init(null);
        JobTemplate template = sh("exit 9");
        template.setJobSubmissionState(JobTemplate.HOLD_STATE);
        String id = session.runJob(template);
        FutureTask<JobInfo> waiting = new FutureTask<>(() -> session.wait(id, TIMEOUT_WAIT_FOREVER));
        blocked(waiting);
        System.out.println(id);
        System.out.println(waiting.get().getExitStatus());
    }

    static void timestamps() throws Exception {
        assertEquals(Instant.parse("2031-02-03T07:35:00Z"), moment("2031/02/03 04:05 -03:30"));
        Instant before = Instant.now().minusSeconds(1);
        for (int hour = 0; hour < 24; hour++) {
            Instant next = moment(String.format("%02d:30 +00:00", hour));
            assertEquals(hour, next.atZone(ZoneOffset.UTC).getHour());
            assertTrue(next.isAfter(before) && next.isBefore(Instant.now().plus(Duration.ofDays(1))));
        }
        assertEquals(MonthDay.of(2, 29), MonthDay.from(moment("02/29 12:00 +00:00").atZone(ZoneOffset.UTC)));
        assertEquals(31, moment("31 12:00 +00:00").atZone(ZoneOffset.UTC).getDayOfMonth());
        refused(IllegalArgumentException.class, "no day", () -> moment("02/30 12:00"));
        refused(IllegalArgumentException.class, "MINUTE", new PartialTimestamp()::getTime);

        PartialTimestamp later = new PartialTimestamp(12, 0, 0);
        later.add(Calendar.DAY_OF_MONTH, 10);
        assertFalse(later.toInstant().isBefore(before.plus(Duration.ofDays(9))));

        Random random = new Random(1);
        PartialTimestampFormat format = new PartialTimestampFormat();
        for (int i = 0; i < 500; i++) {
            PartialTimestamp time = new PartialTimestamp(TimeZone.getTimeZone("America/St_Johns"));
            long millis = 1000L * random.nextInt(Integer.MAX_VALUE / 2) + 1_000_000_000_000L;
            time.setTimeInMillis(millis);
            int minutes = random.nextInt(2_000_000) - 1_000_000;
            time.add(Calendar.MINUTE, minutes);
            assertEquals(millis + 60_000L * minutes, format.parse(format.format(time)).getTimeInMillis());
        }
    }

    private static Instant moment(String text) throws Exception {
        return new PartialTimestampFormat().parse(text).toInstant();
    }

    private static JobTemplate sh(String script) throws DrmaaException {
        JobTemplate template = session.createJobTemplate();
        template.setRemoteCommand("sh");
        template.setArgs(List.of("-c", script));
        return template;
    }

    private static void steer(String id, int action, int state) throws Exception {
        session.control(id, action);
        while (session.getJobProgramStatus(id) != state) {
            Thread.sleep(20);
        }
    }

    /** Runs the task in a thread, and returns when that is reading its reply. */
    private static Thread blocked(FutureTask<?> task) throws InterruptedException {
        Thread thread = new Thread(task);
        thread.start();
        while (!task.isDone() && !Arrays.toString(thread.getStackTrace()).contains("readAllBytes")) {
            Thread.sleep(20);
        }
        return thread;
    }

    private static void refused(Class<? extends Exception> kind, String words, Action action) throws Exception {
        try {
            action.run();
        } catch (Exception refusal) {
            if (kind.isInstance(refusal) && refusal.getMessage().contains(words)) {
                return;
            }
            throw refusal;
        }
        throw new AssertionError("no " + kind.getSimpleName());
    }
}
