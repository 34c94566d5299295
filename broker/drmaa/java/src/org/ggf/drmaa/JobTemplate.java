package org.ggf.drmaa;

import java.util.List;
import java.util.Map;
import java.util.Set;

/** A template describes a job. Collections hold strings, and a stream's path is {@code [host]:path}. */
public interface JobTemplate {
    int HOLD_STATE = 0;
    int ACTIVE_STATE = 1;

    String HOME_DIRECTORY = "$drmaa_hd_ph$";
    String WORKING_DIRECTORY = "$drmaa_wd_ph$";
    String PARAMETRIC_INDEX = "$drmaa_incr_ph$";

    /** Returns the attributes that this template supports, as property names such as "remoteCommand". */
    Set getAttributeNames() throws DrmaaException;

    void setRemoteCommand(String remoteCommand) throws DrmaaException;
    String getRemoteCommand() throws DrmaaException;

    void setArgs(List args) throws DrmaaException;
    List getArgs() throws DrmaaException;

    void setJobSubmissionState(int state) throws DrmaaException;
    int getJobSubmissionState() throws DrmaaException;

    void setJobEnvironment(Map jobEnvironment) throws DrmaaException;
    Map getJobEnvironment() throws DrmaaException;

    void setWorkingDirectory(String workingDirectory) throws DrmaaException;
    String getWorkingDirectory() throws DrmaaException;

    void setJobCategory(String jobCategory) throws DrmaaException;
    String getJobCategory() throws DrmaaException;

    void setNativeSpecification(String nativeSpecification) throws DrmaaException;
    String getNativeSpecification() throws DrmaaException;

    void setEmail(Set email) throws DrmaaException;
    Set getEmail() throws DrmaaException;

    void setBlockEmail(boolean blockEmail) throws DrmaaException;
    boolean getBlockEmail() throws DrmaaException;

    void setStartTime(PartialTimestamp time) throws DrmaaException;
    PartialTimestamp getStartTime() throws DrmaaException;

    void setJobName(String jobName) throws DrmaaException;
    String getJobName() throws DrmaaException;

    void setInputPath(String inputPath) throws DrmaaException;
    String getInputPath() throws DrmaaException;

    void setOutputPath(String outputPath) throws DrmaaException;
    String getOutputPath() throws DrmaaException;

    void setErrorPath(String errorPath) throws DrmaaException;
    String getErrorPath() throws DrmaaException;

    void setJoinFiles(boolean joinFiles) throws DrmaaException;
    boolean getJoinFiles() throws DrmaaException;

    // The rest are optional: they may throw UnsupportedAttributeException.

    void setTransferFiles(FileTransferMode mode) throws DrmaaException;
    FileTransferMode getTransferFiles() throws DrmaaException;

    void setDeadlineTime(PartialTimestamp time) throws DrmaaException;
    PartialTimestamp getDeadlineTime() throws DrmaaException;

    void setHardWallclockTimeLimit(long seconds) throws DrmaaException;
    long getHardWallclockTimeLimit() throws DrmaaException;

    void setSoftWallclockTimeLimit(long seconds) throws DrmaaException;
    long getSoftWallclockTimeLimit() throws DrmaaException;

    void setHardRunDurationLimit(long seconds) throws DrmaaException;
    long getHardRunDurationLimit() throws DrmaaException;

    void setSoftRunDurationLimit(long seconds) throws DrmaaException;
    long getSoftRunDurationLimit() throws DrmaaException;
}
