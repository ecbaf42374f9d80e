import java.nio.file.Files;
import java.nio.file.Path;
import java.time.OffsetDateTime;
import java.time.YearMonth;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.UUID;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StoreQueryParameters;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.QueryableStoreTypes;
import org.apache.kafka.streams.state.Stores;
import tools.jackson.databind.ObjectMapper;
import tools.jackson.databind.ObjectReader;

/**
 * Kafka Streams, exactly once, with a cached RocksDB store. Arguments: bootstrap, topic, number of messages.
 * It uses the Processor API, since the DSL's groupBy would send every reading through a repartition topic.
 */
public class UsageSums {
    public record Reading(String account, String start, String end, double value) {}

    static final ObjectMapper JSON = new ObjectMapper();
    static final ObjectReader READINGS = JSON.readerFor(Reading.class);

    final long messages;
    final CountDownLatch finished = new CountDownLatch(1);
    long seen;
    double startedAt;

    UsageSums(long messages) {
        this.messages = messages;
    }

    class Adder implements Processor<byte[], Reading, Void, Void> {
        KeyValueStore<String, Double> sums;

        @Override
        public void init(ProcessorContext<Void, Void> context) {
            sums = context.getStateStore("sums");
        }

        @Override
        public void process(Record<byte[], Reading> record) {
            if (seen++ == 0) startedAt = cpuSeconds();
            Reading reading = record.value();
            OffsetDateTime start = OffsetDateTime.parse(reading.start());
            String key = reading.account() + "|" + YearMonth.from(start) + "|" + band(start.getHour());
            Double sum = sums.get(key);
            sums.put(key, sum == null ? reading.value() : sum + reading.value());
            if (seen == messages) finished.countDown();
        }
    }

    static String band(int hour) {
        return hour >= 14 && hour < 20 ? "peak" : hour >= 23 || hour < 7 ? "valley" : "flat";
    }

    static Reading parse(byte[] message) {
        return READINGS.readValue(message);
    }

    static double cpuSeconds() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos() / 1e9;
    }

    Map<String, Object> run(String bootstrap, String topic) throws InterruptedException {
        StreamsBuilder builder = new StreamsBuilder();
        builder.addStateStore(
                Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore("sums"), Serdes.String(), Serdes.Double())
                        .withCachingEnabled());
        builder.stream(topic, Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()))
                .mapValues(UsageSums::parse)
                .process(Adder::new, "sums");

        Properties settings = new Properties();
        settings.put(StreamsConfig.APPLICATION_ID_CONFIG, "sums-" + UUID.randomUUID());
        settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, bootstrap);
        settings.put(StreamsConfig.STATE_DIR_CONFIG, Path.of("state").toAbsolutePath().toString());
        settings.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
        // Tuned for throughput: every sum fits in the cache, which is written out every five seconds.
        settings.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, 256L << 20);
        settings.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, 5000);

        try (KafkaStreams streams = new KafkaStreams(builder.build(), settings)) {
            streams.start();
            finished.await();
            double spent = cpuSeconds() - startedAt;
            Map<String, Double> sums = new HashMap<>();
            var query = StoreQueryParameters.fromNameAndType("sums", QueryableStoreTypes.<String, Double>keyValueStore());
            try (var all = streams.store(query).all()) {
                all.forEachRemaining(entry -> sums.put(entry.key, entry.value));
            }
            return Map.of("cpu_seconds", spent, "sums", sums);
        }
    }

    public static void main(String[] args) throws Exception {
        long messages = Long.parseLong(args[2]);
        new UsageSums(messages).run(args[0], args[1]); // warms the JVM
        JSON.writeValue(Path.of("result.partial").toFile(), new UsageSums(messages).run(args[0], args[1]));
        Files.move(Path.of("result.partial"), Path.of("result.json"));
    }
}
