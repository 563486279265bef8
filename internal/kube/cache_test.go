package kube

import (
	"fmt"
	"strconv"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
)

// The replies to our own writes race with the watch and with lists. In any order, listeners
// must see time run forwards, and the cache must end up right.
func TestRepliesAndTheWatchAgreeInAnyOrder(t *testing.T) {
	type event struct {
		object  *metav1.ObjectMeta
		deleted bool
	}
	rapid.Check(t, func(t *rapid.T) {
		cache := NewCache(nil, Source[*metav1.ObjectMeta]{})
		cache.replace(nil, "1")
		var (
			live               *metav1.ObjectMeta
			watch              []event
			replies            []*metav1.ObjectMeta
			version, seen      = 1, 0
			deletions, noticed int
			finishList         func() // set while a list is under way
		)
		cache.OnChange(func(change Change[*metav1.ObjectMeta]) {
			at, _ := strconv.Atoi(change.Object().ResourceVersion)
			if at < seen {
				t.Fatalf("version %d came after %d", at, seen)
			}
			if seen = at; change.Deleted {
				noticed++
			}
		})
		write := func(uid types.UID, deleted bool) *metav1.ObjectMeta {
			version++
			object := &metav1.ObjectMeta{Name: "a", UID: uid, ResourceVersion: strconv.Itoa(version)}
			watch = append(watch, event{object, deleted})
			return object
		}
		deliver := func(*rapid.T) {
			if finishList != nil {
				finishList()
			} else if len(watch) > 0 {
				cache.observe(watch[0].object, watch[0].deleted)
				watch = watch[1:]
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"write": func(*rapid.T) {
				uid := types.UID(fmt.Sprint(version))
				if live != nil {
					uid = live.UID
				}
				live = write(uid, false)
				replies = append(replies, live)
			},
			"delete": func(*rapid.T) {
				if live != nil {
					write(live.UID, true)
					live, deletions = nil, deletions+1
				}
			},
			"watch": deliver,
			"list": func(*rapid.T) {
				cache.beginList()
				var objects []*metav1.ObjectMeta
				if live != nil {
					objects = append(objects, live)
				}
				at := strconv.Itoa(version)
				watch, finishList = nil, func() { cache.replace(objects, at); finishList = nil }
			},
			"reply": func(t *rapid.T) {
				if len(replies) > 0 {
					cache.Learn(rapid.SampledFrom(replies).Draw(t, "reply"))
				}
			},
		})
		for len(watch) > 0 || finishList != nil {
			deliver(t)
		}
		if got := cache.Get("", "a"); got != live || noticed > deletions {
			t.Fatalf("the cache holds %v and noticed %d deletions, want %v and %d", got, noticed, live, deletions)
		}
	})
}

func TestAnObjectMissingFromAListIsNotDeleted(t *testing.T) {
	cache := NewCache(nil, Source[*metav1.ObjectMeta]{})
	cache.replace([]*metav1.ObjectMeta{{Name: "lost", ResourceVersion: "90"}, {Name: "restored", ResourceVersion: "91"}}, "99")
	cache.OnChange(func(change Change[*metav1.ObjectMeta]) {
		if change.Deleted {
			t.Errorf("%s counts as deleted by the user", change.Old.Name)
		}
	})
	cache.beginList() // this one breaks off, as the hub goes down
	cache.Learn(&metav1.ObjectMeta{Name: "restored", ResourceVersion: "100"})
	cache.beginList()
	restored := &metav1.ObjectMeta{Name: "restored", ResourceVersion: "5"}
	cache.replace([]*metav1.ObjectMeta{restored}, "9")
	if all := cache.All(); len(all) != 1 || all[0] != restored {
		t.Errorf("the cache holds %v", all)
	}
}
