import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.internals.secured.BasicOAuthBearerToken;

/** Admits any OAUTHBEARER token, and keeps the last one in a file for a test to check. */
public class RecordingValidator implements AuthenticateCallbackHandler {
    private Path file;

    public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> jaas) {
        file = Path.of((String) jaas.get(0).getOptions().get("tokenFile"));
    }

    public void handle(Callback[] callbacks) throws IOException, UnsupportedCallbackException {
        for (Callback callback : callbacks) {
            if (!(callback instanceof OAuthBearerValidatorCallback validation)) {
                throw new UnsupportedCallbackException(callback);
            }
            Files.writeString(file, validation.tokenValue());
            long now = System.currentTimeMillis();
            validation.token(new BasicOAuthBearerToken(validation.tokenValue(), Set.of(), now + 900_000, "iam", now));
        }
    }

    public void close() {}
}
