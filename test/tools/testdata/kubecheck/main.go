// Kubecheck decodes the manifests on stdin into Kubernetes' own types, refusing unknown and repeated
// fields, and prints their kinds. It is a module of its own, so that Rollcall does not depend on those.
package main

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"os"

	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	policy "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func main() {
	scheme := runtime.NewScheme()
	types := runtime.NewSchemeBuilder(core.AddToScheme, apps.AddToScheme, policy.AddToScheme)
	if err := types.AddToScheme(scheme); err != nil {
		log.Fatal(err)
	}
	decoder := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer()
	for documents := yaml.NewYAMLReader(bufio.NewReader(os.Stdin)); ; {
		document, err := documents.Read()
		if err == io.EOF {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		_, kind, err := decoder.Decode(document, nil, nil)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(kind.Kind)
	}
}
