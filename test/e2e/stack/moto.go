package stack

import (
	"net"
	"net/http"
	"os"
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
)

const (
	region   = "us-east-1"
	dummyKey = "test"
)

// AWS is a running server that stands in for AWS.
type AWS struct {
	// URL is the endpoint of every service.
	URL string
	// Config makes clients of the server, with dummy credentials.
	Config aws.Config
	// Env is the whole environment for a program that uses the SDK's default
	// configuration. To put a proxy in between, append another AWS_ENDPOINT_URL.
	Env []string
}

// Moto starts an empty moto server.
func Moto(tb testing.TB) *AWS {
	tb.Helper()
	port := FreePort(tb)
	address := net.JoinHostPort("127.0.0.1", port)
	server := awsAt(tb, "http://"+address)

	// A moto that pip installed for the user is found through the real home directory.
	Start(tb, append(server.Env, "HOME="+os.Getenv("HOME")), "moto_server", "-H", "127.0.0.1", "-p", port).awaitReady(tb, func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return server
}

func awsAt(tb testing.TB, url string) *AWS {
	tb.Helper()
	env := append(bareEnv(tb), "AWS_EC2_METADATA_DISABLED=true", "AWS_REGION="+region,
		"AWS_ACCESS_KEY_ID="+dummyKey, "AWS_SECRET_ACCESS_KEY="+dummyKey,
		"AWS_CONFIG_FILE="+os.DevNull, "AWS_SHARED_CREDENTIALS_FILE="+os.DevNull, "AWS_ENDPOINT_URL="+url)
	return &AWS{URL: url, Env: slices.Clip(env), Config: aws.Config{
		Region:       region,
		BaseEndpoint: &url,
		Credentials:  credentials.NewStaticCredentialsProvider(dummyKey, dummyKey, ""),
		HTTPClient:   &http.Client{Transport: &http.Transport{DisableKeepAlives: true}},
	}}
}
