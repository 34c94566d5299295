package broker.drmaa;

import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.ggf.drmaa.JobInfo;

/** This holds the daemon's reply to a wait. */
record Ending(String id, String how, int exitCode, String signal, Map<String, String> usage) implements JobInfo {
    static Ending of(List<String> reply) {
        Map<String, String> usage = new LinkedHashMap<>();
        for (String entry : reply.subList(4, reply.size())) {
            String[] pair = entry.split("=", 2);
            usage.put(pair[0], pair[1]);
        }
        return new Ending(reply.get(0), reply.get(1), Integer.parseInt(reply.get(2)), reply.get(3), usage);
    }

    @Override
    public String getJobId() {
        return id;
    }

    @Override
    public Map<String, String> getResourceUsage() {
        return new LinkedHashMap<>(usage);
    }

    @Override
    public boolean hasExited() {
        return how.equals("exited");
    }

    @Override
    public int getExitStatus() {
        require(hasExited(), "hasExited");
        return exitCode;
    }

    @Override
    public boolean hasSignaled() {
        return how.equals("signaled");
    }

    @Override
    public String getTerminatingSignal() {
        require(hasSignaled(), "hasSignaled");
        return signal;
    }

    @Override
    public boolean hasCoreDump() {
        return false;
    }

    @Override
    public boolean wasAborted() {
        return how.equals("aborted");
    }

    /** Refuse a question that does not apply: an exit status of 0 for a killed job would read as success. */
    private void require(boolean holds, String question) {
        if (!holds) {
            throw new IllegalStateException("job " + id + " ended as '" + how + "'; ask " + question + "() first");
        }
    }
}
