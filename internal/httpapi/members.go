package httpapi

import (
	"net/http"

	pb "github.com/rollcall/rollcall/proto/rollcall/v1"
)

// largestPage is the most members that one call of ListMembers returns.
const largestPage = 10_000

// eachMember visits, in order of ids and at one revision, all members that the request's query
// chooses. The query is that of /v1/members.
func eachMember(r *http.Request, cluster pb.ClusterClient, visit func(*pb.Member)) error {
	request := &pb.ListMembersRequest{PageSize: largestPage}
	if err := parseQuery(r, request); err != nil {
		return err
	}
	for {
		page, err := cluster.ListMembers(r.Context(), request)
		if err != nil {
			return err
		}
		for _, m := range page.Members {
			visit(m)
		}
		if request.PageToken = page.NextPageToken; request.PageToken == "" {
			return nil
		}
	}
}
