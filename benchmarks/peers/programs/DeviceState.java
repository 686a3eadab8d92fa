import java.nio.ByteBuffer;
import java.util.Arrays;

/**
 * One device's state, kept as the bytes that the store holds: a record costs one copy and no serde.
 *
 * <pre>
 * state  = newest timestamp, records seen, a ring of fingerprints, windows
 * window = size of keys, keys, count, size of records, records (oldest first)
 * record = timestamp, size of values, values
 * </pre>
 *
 * A window holds the newest records with one set of keys. Its last record has their latest values.
 */
record DeviceState(int maxData, int remembered) {
    private static final int SEEN = 8, FINGERPRINTS = 16, WINDOW_HEAD = 8, RECORD_HEAD = 12;

    interface Reader {
        void record(ByteBuffer keys, long ts, ByteBuffer values);
    }

    byte[] empty() {
        return new byte[firstWindow()];
    }

    boolean holds(byte[] bytes, long ts, long fingerprint) {
        var state = ByteBuffer.wrap(bytes);
        if (ts > state.getLong(0)) return false;
        for (int at = FINGERPRINTS; at < firstWindow(); at += 8) {
            if (state.getLong(at) == fingerprint) return true;
        }
        return false;
    }

    /** The state after a record, whose keys and values are their buffers up to the position. */
    byte[] with(byte[] bytes, long ts, long fingerprint, ByteBuffer keys, ByteBuffer values, long horizonMs) {
        int window = findWindow(bytes, keys);
        if (window == bytes.length) {
            bytes = Arrays.copyOf(bytes, window + 4 + keys.position() + WINDOW_HEAD);
            ByteBuffer.wrap(bytes).position(window).putInt(keys.position()).put(keys.array(), 0, keys.position());
        }
        var old = ByteBuffer.wrap(bytes);
        int head = window + 4 + keys.position(), start = head + WINDOW_HEAD;
        int count = old.getInt(head) + 1, end = start + old.getInt(head + 4);
        int place = ts >= old.getLong(0) ? end : start;
        while (place < end && old.getLong(place) <= ts) place = after(old, place);
        int from = start;
        for (; from < place && (count > maxData || old.getLong(from) < horizonMs); count--) from = after(old, from);

        ByteBuffer state;
        if (count > maxData) { // It is older than all of a full window.
            state = ByteBuffer.wrap(bytes.clone());
        } else {
            int growth = RECORD_HEAD + values.position() - (from - start);
            state = ByteBuffer.allocate(bytes.length + growth)
                .put(bytes, 0, head).putInt(count).putInt(end - start + growth)
                .put(bytes, from, place - from)
                .putLong(ts).putInt(values.position()).put(values.array(), 0, values.position())
                .put(bytes, place, bytes.length - place);
        }
        long seen = old.getLong(SEEN);
        return state.putLong(0, Math.max(ts, old.getLong(0)))
            .putLong(SEEN, seen + 1)
            .putLong(FINGERPRINTS + 8 * (int) (seen % remembered), fingerprint)
            .array();
    }

    void read(byte[] bytes, Reader reader) {
        var state = ByteBuffer.wrap(bytes);
        for (int window = firstWindow(); window < bytes.length; window = nextWindow(state, window)) {
            int size = state.getInt(window), end = nextWindow(state, window);
            for (int at = window + 4 + size + WINDOW_HEAD; at < end; at = after(state, at)) {
                var values = state.slice(at + RECORD_HEAD, state.getInt(at + 8));
                reader.record(state.slice(window + 4, size), state.getLong(at), values);
            }
        }
    }

    private int findWindow(byte[] bytes, ByteBuffer keys) {
        var state = ByteBuffer.wrap(bytes);
        int window = firstWindow();
        for (; window < bytes.length; window = nextWindow(state, window)) {
            int start = window + 4;
            if (Arrays.equals(bytes, start, start + state.getInt(window), keys.array(), 0, keys.position())) break;
        }
        return window;
    }

    private int firstWindow() {
        return FINGERPRINTS + 8 * remembered;
    }

    private static int nextWindow(ByteBuffer state, int window) {
        int head = window + 4 + state.getInt(window);
        return head + WINDOW_HEAD + state.getInt(head + 4);
    }

    private static int after(ByteBuffer state, int record) {
        return record + RECORD_HEAD + state.getInt(record + 8);
    }
}
