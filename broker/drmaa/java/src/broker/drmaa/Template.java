package broker.drmaa;

import java.time.ZoneOffset;
import java.time.format.DateTimeFormatter;
import java.util.ArrayList;
import java.util.Calendar;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.ggf.drmaa.DrmaaException;
import org.ggf.drmaa.FileTransferMode;
import org.ggf.drmaa.InvalidJobTemplateException;
import org.ggf.drmaa.PartialTimestamp;
import org.ggf.drmaa.SimpleJobTemplate;

/** The daemon checks each value as it is set. It is kept under the C binding's name, and null unsets it. */
final class Template extends SimpleJobTemplate {
    private static final DateTimeFormatter MOMENT =
            DateTimeFormatter.ofPattern("uuuu/MM/dd HH:mm:ss xxx").withZone(ZoneOffset.UTC);

    private final transient BrokerSession session;
    private final Map<String, Object> attributes = new LinkedHashMap<>();
    private boolean deleted;

    Template(BrokerSession session) {
        this.session = session;
    }

    @Override
    public synchronized void setRemoteCommand(String command) throws DrmaaException {
        put("drmaa_remote_command", command);
        super.setRemoteCommand(command);
    }

    @Override
    public synchronized void setArgs(List args) throws DrmaaException {
        put("drmaa_v_argv", copy(args));
        super.setArgs(args);
    }

    @Override
    public synchronized void setJobEnvironment(Map variables) throws DrmaaException {
        put("drmaa_v_env", variables == null ? null : assignments(variables));
        super.setJobEnvironment(variables);
    }

    @Override
    public synchronized void setWorkingDirectory(String directory) throws DrmaaException {
        put("drmaa_wd", directory);
        super.setWorkingDirectory(directory);
    }

    @Override
    public synchronized void setJobCategory(String category) throws DrmaaException {
        put("drmaa_job_category", category);
        super.setJobCategory(category);
    }

    @Override
    public synchronized void setNativeSpecification(String options) throws DrmaaException {
        put("drmaa_native_specification", options);
        super.setNativeSpecification(options);
    }

    @Override
    public synchronized void setEmail(Set addresses) throws DrmaaException {
        put("drmaa_v_email", copy(addresses));
        super.setEmail(addresses);
    }

    @Override
    public synchronized void setBlockEmail(boolean block) throws DrmaaException {
        put("drmaa_block_email", block ? "1" : "0");
        super.setBlockEmail(block);
    }

    @Override
    public synchronized void setJobName(String name) throws DrmaaException {
        put("drmaa_job_name", name);
        super.setJobName(name);
    }

    @Override
    public synchronized void setInputPath(String path) throws DrmaaException {
        put("drmaa_input_path", path);
        super.setInputPath(path);
    }

    @Override
    public synchronized void setOutputPath(String path) throws DrmaaException {
        put("drmaa_output_path", path);
        super.setOutputPath(path);
    }

    @Override
    public synchronized void setErrorPath(String path) throws DrmaaException {
        put("drmaa_error_path", path);
        super.setErrorPath(path);
    }

    @Override
    public synchronized void setJoinFiles(boolean join) throws DrmaaException {
        put("drmaa_join_files", join ? "y" : "n");
        super.setJoinFiles(join);
    }

    @Override
    public synchronized void setJobSubmissionState(int state) throws DrmaaException {
        super.setJobSubmissionState(state);
        put("drmaa_js_state", state == HOLD_STATE ? "drmaa_hold" : "drmaa_active");
    }

    @Override
    public synchronized void setStartTime(PartialTimestamp time) throws DrmaaException {
        put("drmaa_start_time", copy(time));
        startTime = copy(time); // super is skipped, because it refuses a time that has just passed.
        modified();
    }

    @Override
    public synchronized void setDeadlineTime(PartialTimestamp time) throws DrmaaException {
        put("drmaa_deadline_time", copy(time));
    }

    @Override
    public synchronized PartialTimestamp getDeadlineTime() {
        return copy((PartialTimestamp) attributes.get("drmaa_deadline_time"));
    }

    @Override
    public synchronized void setTransferFiles(FileTransferMode mode) throws DrmaaException {
        put("drmaa_transfer_files", mode == null ? null : letters(mode));
    }

    @Override
    public synchronized FileTransferMode getTransferFiles() {
        String letters = (String) attributes.getOrDefault("drmaa_transfer_files", "");
        return new FileTransferMode(letters.contains("i"), letters.contains("o"), letters.contains("e"));
    }

    @Override
    public synchronized void setHardWallclockTimeLimit(long seconds) throws DrmaaException {
        put("drmaa_wct_hlimit", seconds);
    }

    @Override
    public synchronized long getHardWallclockTimeLimit() {
        return (Long) attributes.getOrDefault("drmaa_wct_hlimit", 0L);
    }

    @Override
    public synchronized void setSoftWallclockTimeLimit(long seconds) throws DrmaaException {
        put("drmaa_wct_slimit", seconds);
    }

    @Override
    public synchronized long getSoftWallclockTimeLimit() {
        return (Long) attributes.getOrDefault("drmaa_wct_slimit", 0L);
    }

    @Override
    public synchronized void setHardRunDurationLimit(long seconds) throws DrmaaException {
        put("drmaa_duration_hlimit", seconds);
    }

    @Override
    public synchronized long getHardRunDurationLimit() {
        return (Long) attributes.getOrDefault("drmaa_duration_hlimit", 0L);
    }

    @Override
    public synchronized void setSoftRunDurationLimit(long seconds) throws DrmaaException {
        put("drmaa_duration_slimit", seconds);
    }

    @Override
    public synchronized long getSoftRunDurationLimit() {
        return (Long) attributes.getOrDefault("drmaa_duration_slimit", 0L);
    }

    @Override
    protected Set<String> getOptionalAttributeNames() {
        return Set.of("transferFiles", "deadlineTime", "hardWallclockTimeLimit", "softWallclockTimeLimit",
                "hardRunDurationLimit", "softRunDurationLimit");
    }

    synchronized void delete() throws InvalidJobTemplateException {
        requireLive();
        deleted = true;
    }

    /** Returns the template's fields in wire order. */
    synchronized Object[] fields() throws InvalidJobTemplateException {
        requireLive();
        List<Object> fields = new ArrayList<>(List.of(attributes.size()));
        attributes.forEach((name, value) -> fields.addAll(List.of(name, values(value))));
        return fields.toArray();
    }

    private void put(String name, Object value) throws DrmaaException {
        requireLive();
        if (value == null) {
            attributes.remove(name);
        } else {
            session.call("check_attribute", name, value instanceof List ? 1 : 0, values(value));
            attributes.put(name, value);
        }
    }

    private void requireLive() throws InvalidJobTemplateException {
        if (deleted) {
            throw new InvalidJobTemplateException("the template has been deleted");
        }
    }

    private static List<?> values(Object value) {
        if (value instanceof PartialTimestamp kept) {
            // Each submit resolves the time, because its text form cannot hold the JVM's zone or weekdays.
            PartialTimestamp time = copy(kept);
            time.set(Calendar.MINUTE, time.get(Calendar.MINUTE)); // This drops Calendar's cached moment.
            return List.of(MOMENT.format(time.toInstant()));
        }
        return value instanceof List<?> list ? list : List.of(value);
    }

    private static List<String> assignments(Map<?, ?> variables) {
        List<String> assignments = new ArrayList<>();
        variables.forEach((name, value) -> {
            if (name == null || value == null || name.toString().contains("=")) {
                throw new IllegalArgumentException("the variable '" + name + "' needs a value, and a name without =");
            }
            assignments.add(name + "=" + value);
        });
        return assignments;
    }

    private static String letters(FileTransferMode mode) {
        return (mode.getInputStream() ? "i" : "") + (mode.getOutputStream() ? "o" : "")
                + (mode.getErrorStream() ? "e" : "");
    }

    private static List<?> copy(Collection<?> texts) {
        return texts == null ? null : new ArrayList<>(texts);
    }

    private static PartialTimestamp copy(PartialTimestamp time) {
        return time == null ? null : (PartialTimestamp) time.clone();
    }
}
