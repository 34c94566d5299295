package broker.drmaa;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.EOFException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.ggf.drmaa.*;

/** This encodes a call and decodes its reply, as docs/drmaa-wire.md describes. */
final class Wire {
    private static final Pattern HEAD =
            Pattern.compile("(?is)HTTP/\\S+ (\\d+).*?\r\ncontent-length: *(\\d+).*?\r\n\r\n");

    private Wire() {}

    /** A List is sent with its count, an array as its items alone, and anything else as text. */
    static byte[] body(Object... fields) {
        StringBuilder body = new StringBuilder();
        append(body, fields);
        return body.toString().getBytes(UTF_8);
    }

    static byte[] request(String target, byte[] body) {
        byte[] head = ("POST /v1/drmaa/" + target + " HTTP/1.0\r\nContent-Length: " + body.length + "\r\n\r\n")
                .getBytes(UTF_8);
        return ByteBuffer.allocate(head.length + body.length).put(head).put(body).array();
    }

    /** Returns the results in a reply. A refusal is thrown, and so is EOFException if the reply was cut off. */
    static List<String> results(byte[] reply) throws DrmaaException, EOFException {
        Matcher head = HEAD.matcher(new String(reply, ISO_8859_1));
        if (!head.lookingAt() || reply.length - head.end() < Integer.parseInt(head.group(2))) {
            throw new EOFException("the reply was cut off");
        }
        String body = new String(reply, head.end(), reply.length - head.end(), UTF_8);
        if (!head.group(1).equals("200")) {
            throw new DrmCommunicationException(body);
        }
        String[] fields = body.split("\0", -1);
        if (!fields[0].equals("0")) {
            throw refusal(Integer.parseInt(fields[0]), fields[1]);
        }
        return new ArrayList<>(Arrays.asList(fields).subList(1, fields.length - 1));
    }

    private static void append(StringBuilder body, Object field) {
        if (field instanceof List<?> list) {
            Object[] items = list.toArray();
            append(body, new Object[] {items.length, items});
        } else if (field instanceof Object[] items) {
            for (Object item : items) {
                append(body, item);
            }
        } else {
            String text = Objects.requireNonNull(field, "an argument of a DRMAA call is null").toString();
            if (text.contains("\0")) {
                throw new IllegalArgumentException("'" + text.replace("\0", "\\0") + "' has a NUL character");
            }
            body.append(text).append('\0');
        }
    }

    private static DrmaaException refusal(int code, String diagnosis) {
        return switch (code) {
            case 2 -> new DrmCommunicationException(diagnosis);
            case 3 -> new AuthorizationException(diagnosis);
            case 4 -> throw new IllegalArgumentException(diagnosis);
            case 5 -> new NoActiveSessionException(diagnosis);
            case 7 -> new InvalidContactStringException(diagnosis);
            case 8 -> new DefaultContactStringException(diagnosis);
            case 9 -> new NoDefaultContactStringException(diagnosis);
            case 10 -> new DrmsInitException(diagnosis);
            case 11 -> new AlreadyActiveSessionException(diagnosis);
            case 12 -> new DrmsExitException(diagnosis);
            case 13 -> new InvalidAttributeFormatException(diagnosis);
            case 14 -> new InvalidAttributeValueException(diagnosis);
            case 15 -> new ConflictingAttributeValuesException(diagnosis);
            case 16 -> new TryLaterException(diagnosis);
            case 17 -> new DeniedByDrmException(diagnosis);
            case 18 -> new InvalidJobException(diagnosis);
            case 19 -> new ResumeInconsistentStateException(diagnosis);
            case 20 -> new SuspendInconsistentStateException(diagnosis);
            case 21 -> new HoldInconsistentStateException(diagnosis);
            case 22 -> new ReleaseInconsistentStateException(diagnosis);
            case 23 -> new ExitTimeoutException(diagnosis);
            default -> throw new InternalException(diagnosis);
        };
    }
}
