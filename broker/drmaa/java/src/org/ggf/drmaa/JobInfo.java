package org.ggf.drmaa;

import java.util.Map;

/** How a job ended. */
public interface JobInfo {
    String getJobId() throws DrmaaException;

    /** Names and amounts, both as strings. */
    Map getResourceUsage() throws DrmaaException;

    boolean hasExited() throws DrmaaException;

    /** Only if {@link #hasExited}. */
    int getExitStatus() throws DrmaaException;

    boolean hasSignaled() throws DrmaaException;

    /** A name such as SIGKILL; only if {@link #hasSignaled}. */
    String getTerminatingSignal() throws DrmaaException;

    boolean hasCoreDump() throws DrmaaException;

    /** Whether the job ended without ever running. */
    boolean wasAborted() throws DrmaaException;
}
