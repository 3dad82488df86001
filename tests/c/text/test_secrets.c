#include "support/properties.h"
#include "text/secrets.h"

#include "support/testing.h"

#include <stdio.h>
#include <string.h>

static void expect(ms_text_syntax syntax, const char *text, const char *wanted)
{
    char masked[512];
    snprintf(masked, sizeof masked, "%s", text);
    ms_mask_secrets(masked, syntax);
    assert_string_equal(masked, wanted);
}

static const char *const plain_forms[] = {
    "python a.py --token=%s --lr 3", "a.py --api-key %s data",     "--hf_token %s",
    "env HF_TOKEN=%s python",        "PGPASSWORD=%s psql",         "AWS_SECRET_ACCESS_KEY=%s a",
    "train.py wandb.api_key=%s",     "train.py token=%s",          "password: %s",
    "--use_auth_token %s",           "--user-password %s",         "sshpass -p %s ssh",
    "curl -u 'me:%s' host",          "HF_TOKEN_READ=%s a",         "curl -u me:%s host",
    "-H Authorization: Bearer %s",   "postgres://me:%s@db:5432/x", "redis://:%s@host",
    "https://host/a?sig=%s&b=1"};
static const char *const code_forms[] = {"connect(password=\"%s\", port=1)",
                                         "API_KEY = '%s'",
                                         "apiKey: str = \"%s\"",
                                         "load(name, token=\"%s\")",
                                         "os.environ[\"HF_TOKEN\"] = \"%s\"",
                                         "os.getenv(\"HF_TOKEN\", \"%s\")",
                                         "run([\"a\", \"--token\", \"%s\"])",
                                         "{\"Authorization\": \"Basic %s\"}",
                                         "secret = b'%s'",
                                         "get(url, auth=('me', '%s'))",
                                         "f(auth=HTTPBasicAuth(user, '%s'), a='b')",
                                         "ftp.login('me', '%s')",
                                         "os.environ.get('db_password', '%s')",
                                         "password = os.getenv('NAME', '%s')",
                                         "api_key = os.getenv('NAME') or '%s'",
                                         "SECRET_KEY_BASE='%s'",
                                         "f(token_value='%s')",
                                         "password_str = '%s'",
                                         "password_for_db = '%s'",
                                         "API_KEY_OPENAI = '%s'",
                                         "add_argument('--api-key', type=str, default='%s')",
                                         "password: SecretStr = '%s'",
                                         "api_key=SecretStr('%s')",
                                         "user.set_password('%s')",
                                         "api_keys = ['%s']",
                                         "if password != '%s':",
                                         "AzureKeyCredential('%s')",
                                         "system(\"X_TOKEN=%s a\")",
                                         "x = 1  # password: %s",
                                         "get('https://me:%s@host/')"};

static void draw(dice *random, char *text, size_t length)
{
    static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
    for (size_t i = 0; i < length; i++)
        text[i] = letters[roll(random) % (sizeof letters - 1)];
    text[length] = '\0';
}

static void expect_masked(ms_text_syntax syntax, const char *form, const char *secret)
{
    char text[512], wanted[512];
    const char *hole = strstr(form, "%s");
    snprintf(text, sizeof text, "%.*s%s%s", (int)(hole - form), form, secret, hole + 2);
    snprintf(wanted, sizeof wanted, "%.*s***%s", (int)(hole - form), form, hole + 2);
    expect(syntax, text, wanted);
}

TEST(masks_any_value_that_is_named_as_a_secret)
{
    dice random = {1};
    for (size_t round = 0; round < 200; round++) {
        char secret[80] = "not-a-real-one";
        if (round)
            draw(&random, secret, 8 + round % 60);
        for (size_t i = 0; i < MS_COUNT(plain_forms); i++)
            expect_masked(MS_TEXT_PLAIN, plain_forms[i], secret);
        for (size_t i = 0; i < MS_COUNT(code_forms); i++) {
            expect_masked(MS_TEXT_CODE, code_forms[i], secret);
            expect_masked(MS_TEXT_PLAIN, code_forms[i], secret);
        }
    }
}

TEST(masks_known_keys_whole_or_cut)
{
    static const char *const whole[] = {"a['hf_%s']", "f(\"sk-%s\")", "x ghp_%s", "AKIA%s",
                                        "eyJ%s"};
    static const char *const cut[] = {"a['hf_%s...']", "sk-%s...", "db://me:%s...", "eyJ%s..."};
    dice random = {2};
    for (size_t round = 0; round < 200; round++) {
        char secret[80];
        draw(&random, secret, 16 + round % 40);
        for (size_t i = 0; i < MS_COUNT(whole); i++)
            expect_masked(MS_TEXT_CODE, whole[i], secret);
        secret[3 + round % 12] = '\0';
        for (size_t i = 0; i < MS_COUNT(cut); i++)
            expect_masked(MS_TEXT_PLAIN, cut[i], secret);
    }
    expect_masked(MS_TEXT_CODE, "wandb.login(key='%s')",
                  "0123456789abcdef0123456789abcdef01234567");
    expect_masked(MS_TEXT_PLAIN, "db://me:%s@host/x", "a/b@c");
}

TEST(masks_a_whole_argument_or_the_secret_inside_it)
{
    static const char *const cases[][2] = {
        {"a|--password|two words|--lr|3", "a --password *** --lr 3"},
        {"a|--password=it's|DB_PASSWORD=two words|b", "a --password=*** DB_PASSWORD=*** b"},
        {"a|--config|{\"api_key\": \"abc\", \"n\": 1}",
         "a --config {\"api_key\": \"***\", \"n\": 1}"},
        {"a|--header|X-Api-Key: abc|b", "a --header X-Api-Key: *** b"},
        {"a|--run|tool --token abc --lr 3", "a --run tool --token *** --lr 3"},
        {"a||--set=password = abc|", "a  --set=password = *** "},
        {"a|--use-auth-token|b.py|--stop-token|the end",
         "a --use-auth-token b.py --stop-token the end"}};
    for (size_t i = 0; i < MS_COUNT(cases); i++) {
        char text[128];
        snprintf(text, sizeof text, "%s", cases[i][0]);
        ms_mask_arguments(text, '|');
        assert_string_equal(text, cases[i][1]);
    }
}

TEST(masks_nearly_all_long_random_strings)
{
    dice random = {3};
    size_t masked = 0;
    for (size_t round = 0; round < 1000; round++) {
        char secret[41];
        draw(&random, secret, 40);
        masked += ms_mask_secrets(secret, MS_TEXT_PLAIN);
    }
    assert_in_range(masked, 980, 1000);
}

static const char *const ordinary[] = {
    "python -u a.py --max-tokens 512 --tokenizer=gpt2 --pad-token <pad> --eos_token=</s>",
    "--use-auth-token --key loss --token-file /run/token --password-stdin --rdzv tcp://host:29500",
    "--revision 0123456789abcdef0123456789abcdef01234567 --id 123e4567-e89b-12d3-a456-426614174000",
    "/tmp/Xq3Zk9Lm2Pw8Rt5Yv7Bn4Cd6Fg1Hj/model.pt meta-llama/Meta-Llama-3.1-8B-Instruct",
    "--sink-token 4 https://github.com/ROCm/amdsmi/commit/c551c3caedbd903ba828e7fdffa5b56d475a15e7",
    "key = self.key(x); ConvBnReLU2dAndLinearReLU(); the key torchelastic/data1",
    "token = tokens[i]",
    "f(cache_key='resnet50layer4conv3', password_file='a', token_type='bearer')",
    "--token-dropout 0.1 --auth-mode basic --password-min-length 8",
    "if name in ('password', 'email'):",
    "past_key_values = get('layer', 'attention'); pad_token_str = 'padding0'",
    "next_token = torch.argmax(logits)",
    "generate(pad_token_id=0, eos_token=\"<|endoftext|>\", tokenizer=tok, token=token)",
    "cache['key'] = sorted(rows, key=len); key = 'attention_mask'",
    "hf_hub_download(hf_llama2_70b_model); sk_learn",
    "Qwen2VLForConditionalGeneration, Wav2Vec2ForSequenceClassification",
    "ssh://git@host/repo https://host:8080/a@b s3://bucket/key",
    "forward pass: 3, token: 17, token=5",
    "TheBloke/Mixtral-8x7B-v0.1-GPTQ stabilityai/SDXL-Turbo-FP16-4xA100-v2",
};

TEST(leaves_ordinary_text)
{
    for (size_t i = 0; i < MS_COUNT(ordinary); i++) {
        expect(MS_TEXT_PLAIN, ordinary[i], ordinary[i]);
        expect(MS_TEXT_CODE, ordinary[i], ordinary[i]);
    }
    expect(MS_TEXT_CODE, "f(password=password, api_key=k)", "f(password=password, api_key=k)");
    static const char lookup[] = "f(password=os.getenv('NAME'), secret=a['b'], c=get_secret('d'))";
    expect(MS_TEXT_CODE, lookup, lookup);
}

TEST(any_text_only_loses_bytes)
{
    static const char *const pieces[] = {
        "token", "--",   "password", "=",  ":", "://", "@",   " ",    "\"",      "'",
        "...",   "hf_",  "a1",       "\\", "#", "/",   "KEY", "\n",   "bearer",  "eyJ",
        "-u",    "\xff", ",",        "?",  "(", ")",   "[",   "auth", "default="};
    dice random = {4};
    for (size_t round = 0; round < 20000; round++) {
        char text[256], *end = text;
        for (size_t i = roll(&random) % 20; i-- > 0;)
            end = stpcpy(end, pieces[roll(&random) % MS_COUNT(pieces)]);
        check_secrets((const uint8_t *)text, (size_t)(end - text));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(masks_any_value_that_is_named_as_a_secret),
        cmocka_unit_test(masks_known_keys_whole_or_cut),
        cmocka_unit_test(masks_a_whole_argument_or_the_secret_inside_it),
        cmocka_unit_test(masks_nearly_all_long_random_strings),
        cmocka_unit_test(leaves_ordinary_text),
        cmocka_unit_test(any_text_only_loses_bytes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
