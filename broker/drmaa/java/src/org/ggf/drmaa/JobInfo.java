package org.ggf.drmaa;

import java.util.Map;

public interface JobInfo {
    String getJobId() throws DrmaaException;

    /** Returns names and amounts, both as strings. */
    Map getResourceUsage() throws DrmaaException;

    boolean hasExited() throws DrmaaException;

    /** This is valid only if {@link #hasExited}. */
    int getExitStatus() throws DrmaaException;

    boolean hasSignaled() throws DrmaaException;

    /** Returns a name such as SIGKILL. This is valid only if {@link #hasSignaled}. */
    String getTerminatingSignal() throws DrmaaException;

    boolean hasCoreDump() throws DrmaaException;

    /** Tells whether the job ended without ever running. */
    boolean wasAborted() throws DrmaaException;
}
