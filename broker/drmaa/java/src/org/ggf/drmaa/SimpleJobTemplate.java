package org.ggf.drmaa;

import java.io.Serializable;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;

/** This template only stores the required attributes. Mutable values are copied in and out. */
public class SimpleJobTemplate implements JobTemplate, Serializable {
    protected String remoteCommand;
    protected List args;
    protected int jobSubmissionState = ACTIVE_STATE;
    protected Map jobEnvironment;
    protected String workingDirectory;
    protected String jobCategory;
    protected String nativeSpecification;
    protected Set email;
    protected boolean blockEmail;
    protected PartialTimestamp startTime;
    protected String jobName;
    protected String inputPath;
    protected String outputPath;
    protected String errorPath;
    protected boolean joinFiles;

    public void setRemoteCommand(String remoteCommand) throws DrmaaException {
        this.remoteCommand = remoteCommand;
        modified();
    }

    public String getRemoteCommand() throws DrmaaException {
        return remoteCommand;
    }

    public void setArgs(List args) throws DrmaaException {
        this.args = copy(args);
        modified();
    }

    public List getArgs() throws DrmaaException {
        return copy(args);
    }

    public void setJobSubmissionState(int state) throws DrmaaException {
        if (state != HOLD_STATE && state != ACTIVE_STATE) {
            throw new IllegalArgumentException("state " + state + " is neither HOLD_STATE nor ACTIVE_STATE");
        }
        jobSubmissionState = state;
        modified();
    }

    public int getJobSubmissionState() throws DrmaaException {
        return jobSubmissionState;
    }

    public void setJobEnvironment(Map jobEnvironment) throws DrmaaException {
        this.jobEnvironment = copy(jobEnvironment);
        modified();
    }

    public Map getJobEnvironment() throws DrmaaException {
        return copy(jobEnvironment);
    }

    public void setWorkingDirectory(String workingDirectory) throws DrmaaException {
        this.workingDirectory = workingDirectory;
        modified();
    }

    public String getWorkingDirectory() throws DrmaaException {
        return workingDirectory;
    }

    public void setJobCategory(String jobCategory) throws DrmaaException {
        this.jobCategory = jobCategory;
        modified();
    }

    public String getJobCategory() throws DrmaaException {
        return jobCategory;
    }

    public void setNativeSpecification(String nativeSpecification) throws DrmaaException {
        this.nativeSpecification = nativeSpecification;
        modified();
    }

    public String getNativeSpecification() throws DrmaaException {
        return nativeSpecification;
    }

    public void setEmail(Set email) throws DrmaaException {
        this.email = copy(email);
        modified();
    }

    public Set getEmail() throws DrmaaException {
        return copy(email);
    }

    public void setBlockEmail(boolean blockEmail) throws DrmaaException {
        this.blockEmail = blockEmail;
        modified();
    }

    public boolean getBlockEmail() throws DrmaaException {
        return blockEmail;
    }

    public void setStartTime(PartialTimestamp time) throws DrmaaException {
        if (time != null && copy(time).getTimeInMillis() / 1000 < System.currentTimeMillis() / 1000) {
            throw new IllegalArgumentException("the start time " + copy(time).getTime() + " is in the past");
        }
        startTime = copy(time);
        modified();
    }

    public PartialTimestamp getStartTime() throws DrmaaException {
        return copy(startTime);
    }

    public void setJobName(String jobName) throws DrmaaException {
        this.jobName = jobName;
        modified();
    }

    public String getJobName() throws DrmaaException {
        return jobName;
    }

    public void setInputPath(String inputPath) throws DrmaaException {
        this.inputPath = inputPath;
        modified();
    }

    public String getInputPath() throws DrmaaException {
        return inputPath;
    }

    public void setOutputPath(String outputPath) throws DrmaaException {
        this.outputPath = outputPath;
        modified();
    }

    public String getOutputPath() throws DrmaaException {
        return outputPath;
    }

    public void setErrorPath(String errorPath) throws DrmaaException {
        this.errorPath = errorPath;
        modified();
    }

    public String getErrorPath() throws DrmaaException {
        return errorPath;
    }

    public void setJoinFiles(boolean joinFiles) throws DrmaaException {
        this.joinFiles = joinFiles;
        modified();
    }

    public boolean getJoinFiles() throws DrmaaException {
        return joinFiles;
    }

    public void setTransferFiles(FileTransferMode mode) throws DrmaaException {
        throw unsupported("transferFiles");
    }

    public FileTransferMode getTransferFiles() throws DrmaaException {
        throw unsupported("transferFiles");
    }

    public void setDeadlineTime(PartialTimestamp time) throws DrmaaException {
        throw unsupported("deadlineTime");
    }

    public PartialTimestamp getDeadlineTime() throws DrmaaException {
        throw unsupported("deadlineTime");
    }

    public void setHardWallclockTimeLimit(long seconds) throws DrmaaException {
        throw unsupported("hardWallclockTimeLimit");
    }

    public long getHardWallclockTimeLimit() throws DrmaaException {
        throw unsupported("hardWallclockTimeLimit");
    }

    public void setSoftWallclockTimeLimit(long seconds) throws DrmaaException {
        throw unsupported("softWallclockTimeLimit");
    }

    public long getSoftWallclockTimeLimit() throws DrmaaException {
        throw unsupported("softWallclockTimeLimit");
    }

    public void setHardRunDurationLimit(long seconds) throws DrmaaException {
        throw unsupported("hardRunDurationLimit");
    }

    public long getHardRunDurationLimit() throws DrmaaException {
        throw unsupported("hardRunDurationLimit");
    }

    public void setSoftRunDurationLimit(long seconds) throws DrmaaException {
        throw unsupported("softRunDurationLimit");
    }

    public long getSoftRunDurationLimit() throws DrmaaException {
        throw unsupported("softRunDurationLimit");
    }

    public Set getAttributeNames() throws DrmaaException {
        Set<Object> names = new TreeSet<>(shownValues().keySet());
        names.addAll((Set<?>) getOptionalAttributeNames());
        return names;
    }

    /** A subclass overrides this to name the optional attributes that it adds. */
    protected Set getOptionalAttributeNames() {
        return Set.of();
    }

    /** This is called after each change, so that a subclass can update what it derives. */
    protected void modified() {}

    @Override
    public String toString() {
        return shownValues().entrySet().stream()
                .filter(entry -> entry.getValue() != null)
                .map(entry -> "{" + entry.getKey() + " = " + entry.getValue() + "}")
                .collect(Collectors.joining(" "));
    }

    private Map<String, Object> shownValues() {
        Map<String, Object> shown = new LinkedHashMap<>();
        shown.put("args", quoted(args));
        shown.put("blockEmail", blockEmail);
        shown.put("email", quoted(email));
        shown.put("errorPath", errorPath);
        shown.put("inputPath", inputPath);
        shown.put("jobCategory", jobCategory);
        shown.put("jobEnvironment", quoted(jobEnvironment));
        shown.put("jobName", jobName);
        shown.put("jobSubmissionState", jobSubmissionState == HOLD_STATE ? "HOLD_STATE" : "ACTIVE_STATE");
        shown.put("joinFiles", joinFiles);
        shown.put("nativeSpecification", quote(nativeSpecification));
        shown.put("outputPath", outputPath);
        shown.put("remoteCommand", remoteCommand);
        shown.put("startTime", startTime == null ? null : quote(new PartialTimestampFormat().format(startTime)));
        shown.put("workingDirectory", workingDirectory);
        return shown;
    }

    private static String quote(Object text) {
        return text == null ? null : "\"" + text + "\"";
    }

    private static String quoted(Collection<?> texts) {
        return texts == null ? null : texts.stream().map(text -> quote(text)).collect(Collectors.joining(", "));
    }

    private static String quoted(Map<?, ?> pairs) {
        return pairs == null ? null : pairs.entrySet().stream()
                .map(pair -> "[" + quote(pair.getKey()) + " = " + quote(pair.getValue()) + "]")
                .collect(Collectors.joining(", "));
    }

    private static List<?> copy(List<?> list) {
        return list == null ? null : new ArrayList<>(list);
    }

    private static Set<?> copy(Set<?> set) {
        return set == null ? null : new LinkedHashSet<>(set);
    }

    private static Map<?, ?> copy(Map<?, ?> map) {
        return map == null ? null : new LinkedHashMap<>(map);
    }

    private static PartialTimestamp copy(PartialTimestamp time) {
        return time == null ? null : (PartialTimestamp) time.clone();
    }

    private static UnsupportedAttributeException unsupported(String name) {
        return new UnsupportedAttributeException(name + " needs a template from Session.createJobTemplate()");
    }
}
