import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.core.StreamReadFeature;
import com.fasterxml.jackson.core.StreamWriteFeature;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.module.blackbird.BlackbirdModule;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Instant;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;

/** The decision rule of rule.py on Kafka Streams: exactly_once_v2, one thread, typed Jackson. */
public class KafkaStreamsApp {
    public record FlatTransaction(String id, double score, double amount, String timestamp, String modelVersion) {}

    public record Money(double value) {}

    public record Payment(String id, Money amount, String createdAt) {}

    public record Risk(double score, String modelVersion) {}

    public record NestedTransaction(Payment payment, Risk risk) {
        FlatTransaction flatten() {
            return new FlatTransaction(
                    payment.id, risk.score, payment.amount.value, payment.createdAt, risk.modelVersion);
        }
    }

    public record Decision(
            String id, String action, @JsonProperty("final") boolean finalDecision, String reason,
            double probability, double threshold, double costFp, double costFn, double expectedCost,
            double score, double amount, String policyVersion, String modelVersion, long timestampMs) {}

    static final boolean NESTED = System.getenv("SHAPE").equals("nested");
    static final boolean FOR_LATENCY = System.getenv("GOAL").equals("latency");

    static final ObjectMapper JSON = JsonMapper.builder()
            .addModule(new BlackbirdModule())
            .propertyNamingStrategy(PropertyNamingStrategies.SNAKE_CASE)
            .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
            .enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER)
            .enable(StreamWriteFeature.USE_FAST_DOUBLE_WRITER)
            .build();
    static final ObjectReader READER = JSON.readerFor(NESTED ? NestedTransaction.class : FlatTransaction.class);
    static final ObjectWriter WRITER = JSON.writerFor(Decision.class);

    static Decision decide(FlatTransaction transaction) {
        double probability = transaction.score;
        double amount = transaction.amount;
        double costFp = 10 + 0.1 * amount;
        double costFn = 15 + amount;
        double threshold = costFp / (costFp + costFn);
        boolean decline = probability >= threshold;
        double cost = decline ? (1 - probability) * costFp : probability * costFn;
        double reviewCost = 3 + probability * 0.05 * costFn + (1 - probability) * 0.02 * costFp;
        boolean finalDecision = cost <= reviewCost;
        return new Decision(
                transaction.id, !finalDecision ? "review" : decline ? "decline" : "approve", finalDecision,
                finalDecision ? "threshold" : "uncertain", probability, threshold, costFp, costFn,
                finalDecision ? cost : reviewCost, probability, amount, "000000000000",
                transaction.modelVersion, Instant.parse(transaction.timestamp).toEpochMilli());
    }

    static byte[] processMessage(byte[] message) {
        try {
            FlatTransaction transaction =
                    NESTED ? READER.<NestedTransaction>readValue(message).flatten() : READER.readValue(message);
            return WRITER.writeValueAsBytes(decide(transaction));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    public static void main(String[] args) {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", System.getenv("KAFKA"));
        settings.put("application.id", System.getenv("GROUP"));
        settings.put("state.dir", "state");
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.ByteArraySerde.class);
        settings.put("default.value.serde", Serdes.ByteArraySerde.class);
        settings.put("commit.interval.ms", FOR_LATENCY ? 10 : 500);
        settings.put("poll.ms", FOR_LATENCY ? 2 : 100);
        settings.put("buffered.records.per.partition", 10_000);
        settings.put("consumer.max.poll.records", 10_000);
        settings.put("producer.compression.type", "lz4");
        settings.put("producer.batch.size", 200_000);
        settings.put("producer.retry.backoff.ms", 1);
        settings.put("producer.linger.ms", FOR_LATENCY ? 0 : 100);

        StreamsBuilder topology = new StreamsBuilder();
        topology.<byte[], byte[]>stream(System.getenv("INPUT"))
                .mapValues(KafkaStreamsApp::processMessage)
                .to(System.getenv("OUTPUT"));
        KafkaStreams streams = new KafkaStreams(topology.build(), settings);
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
        });
        streams.start();
    }
}
