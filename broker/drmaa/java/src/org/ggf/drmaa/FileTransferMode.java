package org.ggf.drmaa;

import java.io.Serializable;
import java.util.StringJoiner;

/** This says which of a job's standard streams are copied from or to the submitting host. */
public class FileTransferMode implements Serializable, Cloneable {
    private boolean input;
    private boolean output;
    private boolean error;

    public FileTransferMode() {}

    public FileTransferMode(boolean input, boolean output, boolean error) {
        this.input = input;
        this.output = output;
        this.error = error;
    }

    public void setInputStream(boolean input) {
        this.input = input;
    }

    public boolean getInputStream() {
        return input;
    }

    public void setOutputStream(boolean output) {
        this.output = output;
    }

    public boolean getOutputStream() {
        return output;
    }

    public void setErrorStream(boolean error) {
        this.error = error;
    }

    public boolean getErrorStream() {
        return error;
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof FileTransferMode that
                && input == that.input && output == that.output && error == that.error;
    }

    @Override
    public int hashCode() {
        return (input ? 1 : 0) | (output ? 2 : 0) | (error ? 4 : 0);
    }

    @Override
    public Object clone() {
        return new FileTransferMode(input, output, error);
    }

    @Override
    public String toString() {
        StringJoiner streams = new StringJoiner(", ");
        if (input) streams.add("input");
        if (output) streams.add("output");
        if (error) streams.add("error");
        return streams.toString();
    }
}
