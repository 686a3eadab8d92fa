import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.io.IOException;
import java.io.PrintWriter;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import org.apache.avro.Schema;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StoreQueryParameters;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.state.QueryableStoreTypes;
import org.apache.kafka.streams.state.Stores;

/** The job on Kafka Streams' Processor API. It runs twice, and the first run only warms the JVM up. */
public final class WithKafkaStreams {
    /** Used by the one stream thread, until `done` hands it over. */
    static final class Meter {
        final CompletableFuture<Void> done = new CompletableFuture<>();
        final long messages;
        long taken, kept, nanos, cpuNanos;

        Meter(long messages) {
            this.messages = messages;
        }

        void count(int records) {
            kept += records;
            if (++taken == 1 || taken == messages) {
                nanos = System.nanoTime() - nanos;
                cpuNanos = ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos() - cpuNanos;
                if (taken == messages) done.complete(null);
            }
        }
    }

    private record Event(long ts, Object value) {}

    private final Path folder;
    private final JsonNode job;
    private final DeviceState layout;

    private WithKafkaStreams(Path folder) throws IOException {
        this.folder = folder;
        job = new ObjectMapper().readTree(folder.resolve("job.json").toFile());
        layout = new DeviceState(job.get("max_data").asInt(), job.get("remembered").asInt());
    }

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> die(error));
        var peer = new WithKafkaStreams(Path.of(arguments[0]));
        long messages = peer.job.get("messages").asLong();
        peer.consume("-warm-up", new Meter(messages)).close();
        System.gc();
        var meter = new Meter(messages);
        peer.writeSeries(peer.consume("", meter));
        var report = Map.of(
            "seconds", meter.nanos / 1e9, "cpu_seconds", meter.cpuNanos / 1e9, "kept", meter.kept, "taken", Map.of());
        new ObjectMapper().writeValue(peer.folder.resolve("report.json").toFile(), report);
        System.out.println("the report is written");
    }

    private KafkaStreams consume(String suffix, Meter meter) throws IOException {
        var schema = new Schema.Parser().parse(new File(job.get("schema_file").asText()));
        var store = Stores.keyValueStoreBuilder(
            Stores.inMemoryKeyValueStore(Keep.STORE), Serdes.Bytes(), Serdes.ByteArray()).withCachingEnabled();
        var topology = new Topology()
            .addSource("messages", Serdes.Bytes().deserializer(), Serdes.ByteArray().deserializer(),
                job.get("topic").asText())
            .addProcessor("keep", () -> new Keep(schema, layout, job.get("forget_ms").asLong(), meter), "messages")
            .addStateStore(store, "keep");

        var settings = new Properties();
        settings.put("application.id", job.get("group").asText() + suffix);
        settings.put("bootstrap.servers", job.get("kafka").asText());
        settings.put("state.dir", folder.resolve("state").toString());
        settings.put("commit.interval.ms", 1000L * job.get("commit_seconds").asLong());
        settings.put("statestore.cache.max.bytes", 512L << 20); // All devices fit.
        settings.put("buffered.records.per.partition", 20_000);
        settings.put("enable.metrics.push", false);
        settings.put("consumer.max.poll.records", 10_000);
        settings.put("consumer.check.crcs", false);
        settings.put("consumer.receive.buffer.bytes", 1 << 20);
        settings.put("producer.batch.size", 512 << 10);
        settings.put("producer.compression.type", "lz4");

        var streams = new KafkaStreams(topology, settings);
        streams.setUncaughtExceptionHandler(WithKafkaStreams::die);
        streams.start();
        meter.done.join();
        return streams;
    }

    private static StreamThreadExceptionResponse die(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
        return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
    }

    private void writeSeries(KafkaStreams streams) throws IOException {
        var query = StoreQueryParameters.fromNameAndType(Keep.STORE, QueryableStoreTypes.<Bytes, byte[]>keyValueStore());
        long horizonMs = System.currentTimeMillis() - job.get("forget_ms").asLong();
        try (var devices = streams.store(query).all();
             var out = new PrintWriter(Files.newBufferedWriter(folder.resolve("series.csv")))) {
            devices.forEachRemaining(device -> seriesOf(device.value).forEach((key, events) -> {
                String series = new String(device.key.get(), StandardCharsets.UTF_8) + "," + key;
                events.sort(Comparator.comparingLong(Event::ts));
                write(out, "latest," + series, events.stream().reduce((a, b) -> b.ts > a.ts ? b : a).orElseThrow());
                events.stream().skip(Math.max(events.size() - layout.maxData(), 0))
                    .filter(event -> event.ts >= horizonMs)
                    .forEach(event -> write(out, "recent," + series, event));
            }));
        }
    }

    private Map<String, List<Event>> seriesOf(byte[] state) {
        var series = new HashMap<String, List<Event>>();
        layout.read(state, (keys, ts, values) -> {
            while (keys.hasRemaining()) {
                var point = Keep.unpack(keys, values);
                series.computeIfAbsent(point.getKey(), key -> new ArrayList<>()).add(new Event(ts, point.getValue()));
            }
        });
        return series;
    }

    private static void write(PrintWriter out, String series, Event event) {
        out.println(series + "," + event.ts + "," + (event.value instanceof Double ? event.value + "," : "," + event.value));
    }
}
