import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.zip.CRC32C;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.DatumReader;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.util.Utf8;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;

/** Decodes a message, and adds its new records to the device's state. It forwards nothing. */
final class Keep implements Processor<Bytes, byte[], Void, Void> {
    static final String STORE = "devices";
    private static final int HEADER_BYTES = 10, MESSAGE_BYTES = 1 << 20;
    // Places in the schema. A record's maps follow its timestamp, and a value's type is its map's place.
    private static final int RECORDS = 3, TS = 0, NUMBERS = 1, BOOLEANS = 2, JSON = 4;

    private final DatumReader<GenericRecord> reader;
    private final DeviceState layout;
    private final long forgetMs;
    private final WithKafkaStreams.Meter meter;
    private final ByteBuffer keys = ByteBuffer.allocate(MESSAGE_BYTES), values = ByteBuffer.allocate(MESSAGE_BYTES);
    private final CRC32C checksum = new CRC32C();
    private BinaryDecoder decoder;
    private GenericRecord message;
    private ProcessorContext<Void, Void> context;
    private KeyValueStore<Bytes, byte[]> store;

    @SuppressWarnings("unchecked")
    Keep(Schema schema, DeviceState layout, long forgetMs, WithKafkaStreams.Meter meter) {
        this.reader = new GenericData().setFastReaderEnabled(true).createDatumReader(schema);
        this.layout = layout;
        this.forgetMs = forgetMs;
        this.meter = meter;
    }

    @Override
    public void init(ProcessorContext<Void, Void> context) {
        this.context = context;
        store = context.getStateStore(STORE);
    }

    @Override
    public void process(Record<Bytes, byte[]> sent) {
        byte[] state = store.get(sent.key());
        if (state == null) state = layout.empty();
        int kept = 0;
        for (var record : decode(sent.value())) {
            long ts = (Long) record.get(TS);
            long fingerprint = ts << 32 | pack(record);
            if (!layout.holds(state, ts, fingerprint)) {
                state = layout.with(state, ts, fingerprint, keys, values, context.currentSystemTimeMs() - forgetMs);
                kept++;
            }
        }
        if (kept > 0) store.put(sent.key(), state);
        meter.count(kept);
    }

    @SuppressWarnings("unchecked")
    private List<GenericRecord> decode(byte[] value) {
        decoder = DecoderFactory.get().binaryDecoder(value, HEADER_BYTES, value.length - HEADER_BYTES, decoder);
        try {
            message = reader.read(message, decoder);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        return (List<GenericRecord>) message.get(RECORDS);
    }

    /** Fills `keys` and `values`, and returns their checksum. */
    private long pack(GenericRecord record) {
        keys.clear();
        values.clear();
        for (int type = NUMBERS; type <= JSON; type++) {
            for (var point : ((Map<?, ?>) record.get(type)).entrySet()) {
                putText(keys.put((byte) type), (Utf8) point.getKey());
                switch (type) {
                    case NUMBERS -> values.putDouble((Double) point.getValue());
                    case BOOLEANS -> values.put((byte) ((Boolean) point.getValue() ? 1 : 0));
                    default -> putText(values, (Utf8) point.getValue());
                }
            }
        }
        checksum.reset();
        checksum.update(keys.array(), 0, keys.position());
        checksum.update(values.array(), 0, values.position());
        return checksum.getValue();
    }

    /** Takes the next key and value from what `pack` wrote. */
    static Map.Entry<String, Object> unpack(ByteBuffer keys, ByteBuffer values) {
        Object value = switch (keys.get()) {
            case NUMBERS -> values.getDouble();
            case BOOLEANS -> values.get() == 1;
            default -> getText(values);
        };
        return Map.entry(getText(keys), value);
    }

    private static void putText(ByteBuffer buffer, Utf8 text) {
        buffer.putInt(text.getByteLength()).put(text.getBytes(), 0, text.getByteLength());
    }

    private static String getText(ByteBuffer buffer) {
        var text = new byte[buffer.getInt()];
        buffer.get(text);
        return new String(text, StandardCharsets.UTF_8);
    }
}
