package broker.drmaa;

import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import org.ggf.drmaa.AlreadyActiveSessionException;
import org.ggf.drmaa.DrmaaException;
import org.ggf.drmaa.InternalException;
import org.ggf.drmaa.InvalidJobTemplateException;
import org.ggf.drmaa.JobInfo;
import org.ggf.drmaa.JobTemplate;
import org.ggf.drmaa.NoActiveSessionException;
import org.ggf.drmaa.Session;
import org.ggf.drmaa.Version;

/** This session turns each method into a call to the daemon. Only opening and closing take a lock. */
final class BrokerSession implements Session {
    private record Open(Daemon daemon, String handle, String contact) {}

    private volatile Open open;

    @Override
    public synchronized void init(String contact) throws DrmaaException {
        if (open != null) {
            throw new AlreadyActiveSessionException("a session is open already; call exit() first");
        }
        Daemon daemon = new Daemon();
        List<String> reply = daemon.call("init", "", Objects.requireNonNullElse(contact, ""));
        open = new Open(daemon, reply.get(0), reply.get(1));
    }

    @Override
    public synchronized void exit() throws DrmaaException {
        Open closing = opened();
        open = null;
        closing.daemon.call("exit", closing.handle);
    }

    @Override
    public JobTemplate createJobTemplate() throws DrmaaException {
        opened();
        return new Template(this);
    }

    @Override
    public void deleteJobTemplate(JobTemplate template) throws DrmaaException {
        ours(template).delete();
    }

    @Override
    public String runJob(JobTemplate template) throws DrmaaException {
        return call("run_job", context(), ours(template).fields()).get(0);
    }

    @Override
    public List<String> runBulkJobs(JobTemplate template, int start, int end, int step) throws DrmaaException {
        return call("run_bulk_jobs", context(), ours(template).fields(), start, end, step);
    }

    @Override
    public void control(String jobId, int action) throws DrmaaException {
        call("control", jobId, action);
    }

    @Override
    public void synchronize(List jobIds, long timeout, boolean dispose) throws DrmaaException {
        call("synchronize", jobIds, timeout, dispose ? 1 : 0);
    }

    @Override
    public JobInfo wait(String jobId, long timeout) throws DrmaaException {
        return Ending.of(call("wait", jobId, timeout));
    }

    @Override
    public int getJobProgramStatus(String jobId) throws DrmaaException {
        return Integer.parseInt(call("job_ps", jobId).get(0));
    }

    @Override
    public String getContact() {
        Open current = open;
        return current == null ? about(0) : current.contact;
    }

    @Override
    public Version getVersion() {
        return new Version(1, 0);
    }

    @Override
    public String getDrmSystem() {
        return about(1);
    }

    @Override
    public String getDrmaaImplementation() {
        return about(2);
    }

    List<String> call(String name, Object... arguments) throws DrmaaException {
        Open current = opened();
        return current.daemon.call(name, current.handle, arguments);
    }

    private Open opened() throws NoActiveSessionException {
        Open current = open;
        if (current == null) {
            throw new NoActiveSessionException("no session is open; call init() first");
        }
        return current;
    }

    private Template ours(JobTemplate template) throws DrmaaException {
        opened();
        if (Objects.requireNonNull(template, "the template is null") instanceof Template ours) {
            return ours;
        }
        throw new InvalidJobTemplateException("a template must come from Session.createJobTemplate()");
    }

    private static String about(int index) {
        try {
            return new Daemon().call("about", "").get(index);
        } catch (DrmaaException error) { // The interface allows no checked exception here.
            throw (InternalException) new InternalException(error.getMessage()).initCause(error);
        }
    }

    private static Object[] context() {
        List<String> variables = new ArrayList<>();
        System.getenv().forEach((name, value) -> variables.add(name + "=" + value));
        return new Object[] {System.getProperty("user.dir"), Daemon.userHome(), variables};
    }
}
