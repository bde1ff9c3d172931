// Importer is a program of another module. It joins the cluster at its argument, and prints its own record.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/rollcall/rollcall/client"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	c := must(client.New(os.Args[1]))
	defer c.Close()
	m := must(c.Join(context.Background(), client.Member{ID: "importer"}))
	fmt.Println(m.ID(), must(c.View(context.Background())).Member(m.ID()).GetState())
}
