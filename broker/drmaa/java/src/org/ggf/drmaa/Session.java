package org.ggf.drmaa;

import java.util.List;

/** Submits, controls and waits for jobs. Lists hold job ids as strings, and timeouts are in seconds. */
public interface Session {
    int SUSPEND = 0;
    int RESUME = 1;
    int HOLD = 2;
    int RELEASE = 3;
    int TERMINATE = 4;

    String JOB_IDS_SESSION_ALL = "DRMAA_JOB_IDS_SESSION_ALL";
    String JOB_IDS_SESSION_ANY = "DRMAA_JOB_IDS_SESSION_ANY";

    long TIMEOUT_WAIT_FOREVER = -1;
    long TIMEOUT_NO_WAIT = 0;

    int UNDETERMINED = 0x00;
    int QUEUED_ACTIVE = 0x10;
    int SYSTEM_ON_HOLD = 0x11;
    int USER_ON_HOLD = 0x12;
    int USER_SYSTEM_ON_HOLD = 0x13;
    int RUNNING = 0x20;
    int SYSTEM_SUSPENDED = 0x21;
    int USER_SUSPENDED = 0x22;
    int USER_SYSTEM_SUSPENDED = 0x23;
    int DONE = 0x30;
    int FAILED = 0x40;

    /** Opens a new session for null or "", or reopens the one whose {@link #getContact} is given. */
    void init(String contact) throws DrmaaException;

    /** Closes the session and leaves its jobs alone. */
    void exit() throws DrmaaException;

    JobTemplate createJobTemplate() throws DrmaaException;

    void deleteJobTemplate(JobTemplate template) throws DrmaaException;

    String runJob(JobTemplate template) throws DrmaaException;

    /** Submits one job for each index from start to end inclusive. */
    List runBulkJobs(JobTemplate template, int start, int end, int step) throws DrmaaException;

    void control(String jobId, int action) throws DrmaaException;

    /** Waits for all of the jobs, and reaps them if dispose is set. */
    void synchronize(List jobIds, long timeout, boolean dispose) throws DrmaaException;

    /** Waits for one job and reaps it, so that it cannot be waited for again. */
    JobInfo wait(String jobId, long timeout) throws DrmaaException;

    int getJobProgramStatus(String jobId) throws DrmaaException;

    String getContact();

    Version getVersion();

    String getDrmSystem();

    String getDrmaaImplementation();
}
