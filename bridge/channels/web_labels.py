"""The web chat's own words. All but the English are model-translated."""

LANGUAGES = ("en", "de", "fr", "es", "pt")

# fmt: off
_TABLE = {
    "chat": ("Chat", "Chat", "Chat", "Chat", "Chat"),
    "unread": (
        "New messages: {count}", "Neue Nachrichten: {count}", "Nouveaux messages : {count}",
        "Mensajes nuevos: {count}", "Novas mensagens: {count}",
    ),
    "close_chat": (
        "Close the chat", "Chat schließen", "Fermer le chat", "Cerrar el chat", "Fechar o chat",
    ),
    "loading": ("Loading…", "Wird geladen…", "Chargement…", "Cargando…", "Carregando…"),
    "not_loaded": (
        "The chat could not be loaded.", "Der Chat konnte nicht geladen werden.",
        "Le chat n’a pas pu être chargé.", "No se pudo cargar el chat.",
        "Não foi possível carregar o chat.",
    ),
    "retry": ("Try again", "Erneut versuchen", "Réessayer", "Reintentar", "Tentar novamente"),
    "conversation": ("Conversation", "Unterhaltung", "Conversation", "Conversación", "Conversa"),
    "message": ("Message", "Nachricht", "Message", "Mensaje", "Mensagem"),
    "placeholder": (
        "Write a message", "Nachricht schreiben", "Écrivez un message", "Escribe un mensaje",
        "Escreva uma mensagem",
    ),
    "send": ("Send", "Senden", "Envoyer", "Enviar", "Enviar"),
    "stop": ("Stop", "Stopp", "Arrêter", "Detener", "Parar"),
    "attach": (
        "Attach files", "Dateien anhängen", "Joindre des fichiers", "Adjuntar archivos",
        "Anexar arquivos",
    ),
    "drop": (
        "Drop files here", "Dateien hier ablegen", "Déposez les fichiers ici",
        "Suelta los archivos aquí", "Solte os arquivos aqui",
    ),
    "remove": (
        "Remove {name}", "{name} entfernen", "Retirer {name}", "Quitar {name}", "Remover {name}",
    ),
    "download": (
        "Download {name}", "{name} herunterladen", "Télécharger {name}", "Descargar {name}",
        "Baixar {name}",
    ),
    "view": ("View {name}", "{name} ansehen", "Afficher {name}", "Ver {name}", "Ver {name}"),
    "close": ("Close", "Schließen", "Fermer", "Cerrar", "Fechar"),
    "cancel": ("Cancel", "Abbrechen", "Annuler", "Cancelar", "Cancelar"),
    "menu": ("Menu", "Menü", "Menu", "Menú", "Menu"),
    "new_chat": ("New chat", "Neuer Chat", "Nouveau chat", "Nuevo chat", "Novo chat"),
    "new_chat_warning": (
        "This browser will no longer show the current conversation.",
        "Dieser Browser zeigt die bisherige Unterhaltung dann nicht mehr an.",
        "Ce navigateur n’affichera plus la conversation actuelle.",
        "Este navegador ya no mostrará la conversación actual.",
        "Este navegador não mostrará mais a conversa atual.",
    ),
    "download_chat": (
        "Download conversation", "Unterhaltung herunterladen", "Télécharger la conversation",
        "Descargar la conversación", "Baixar a conversa",
    ),
    "erase_chat": (
        "Erase conversation", "Unterhaltung löschen", "Effacer la conversation",
        "Borrar la conversación", "Apagar a conversa",
    ),
    "erase_warning": (
        "This erases the whole conversation, for you and for us. It cannot be undone.",
        "Die gesamte Unterhaltung wird bei Ihnen und bei uns unwiderruflich gelöscht.",
        "Toute la conversation sera effacée, pour vous comme pour nous. C’est irréversible.",
        "Se borrará toda la conversación, para ti y para nosotros. No se puede deshacer.",
        "Toda a conversa será apagada, para você e para nós. Não é possível desfazer.",
    ),
    "erase": ("Erase", "Löschen", "Effacer", "Borrar", "Apagar"),
    "signed_in": (
        "Signed in as {name}", "Angemeldet als {name}", "Session de {name}",
        "Sesión de {name}", "Sessão de {name}",
    ),
    "sign_out": ("Sign out", "Abmelden", "Se déconnecter", "Cerrar sesión", "Sair"),
    "expired": (
        "Your sign-in has ended. Please sign in again.",
        "Ihre Anmeldung ist abgelaufen. Bitte melden Sie sich erneut an.",
        "Votre session a pris fin. Veuillez vous reconnecter.",
        "Tu sesión ha terminado. Vuelve a iniciar sesión.",
        "Sua sessão terminou. Entre novamente.",
    ),
    "keep_chat": (
        "Keep your earlier chat", "Bisherigen Chat behalten", "Garder votre chat précédent",
        "Conservar tu chat anterior", "Manter seu chat anterior",
    ),
    "keep_warning": (
        "What you wrote before signing in will join the account of {name}. "
        "Keep it only if that is you.",
        "Was Sie vor der Anmeldung geschrieben haben, wird dem Konto von {name} hinzugefügt. "
        "Behalten Sie es nur, wenn Sie das sind.",
        "Ce que vous avez écrit avant de vous connecter sera ajouté au compte de {name}. "
        "Ne le gardez que s’il s’agit bien de vous.",
        "Lo que escribiste antes de iniciar sesión se añadirá a la cuenta de {name}. "
        "Consérvalo solo si eres tú.",
        "O que você escreveu antes de entrar será adicionado à conta de {name}. "
        "Mantenha apenas se for você.",
    ),
    "keep": ("Keep", "Behalten", "Garder", "Conservar", "Manter"),
    "visitor": ("You", "Sie", "Vous", "Tú", "Você"),
    "agent": ("Assistant", "Assistent", "Assistant", "Asistente", "Assistente"),
    "operator": (
        "Team member", "Teammitglied", "Membre de l’équipe", "Miembro del equipo",
        "Membro da equipe",
    ),
    "gateway": ("Notice", "Hinweis", "Information", "Aviso", "Aviso"),
    "waiting": (
        "Waiting for a team member…", "Warten auf ein Teammitglied…",
        "En attente d’un membre de l’équipe…", "Esperando a un miembro del equipo…",
        "Aguardando um membro da equipe…",
    ),
    "reconnecting": (
        "Reconnecting…", "Verbindung wird wiederhergestellt…", "Reconnexion…", "Reconectando…",
        "Reconectando…",
    ),
    "unsent": (
        "Not sent yet", "Noch nicht gesendet", "Pas encore envoyé", "Aún no enviado",
        "Ainda não enviada",
    ),
    "earlier": (
        "Earlier messages", "Frühere Nachrichten", "Messages précédents", "Mensajes anteriores",
        "Mensagens anteriores",
    ),
    "latest": (
        "Go to the latest message", "Zur neuesten Nachricht", "Aller au dernier message",
        "Ir al último mensaje", "Ir para a última mensagem",
    ),
    "copy": ("Copy", "Kopieren", "Copier", "Copiar", "Copiar"),
    "copied": ("Copied", "Kopiert", "Copié", "Copiado", "Copiado"),
    "code": ("Code", "Code", "Code", "Código", "Código"),
    "table": ("Table", "Tabelle", "Tableau", "Tabla", "Tabela"),
    "cards": ("Cards", "Karten", "Cartes", "Tarjetas", "Cartões"),
    "previous": ("Previous", "Zurück", "Précédent", "Anterior", "Anterior"),
    "next": ("Next", "Weiter", "Suivant", "Siguiente", "Próximo"),
    "helpful": ("Helpful", "Hilfreich", "Utile", "Útil", "Útil"),
    "unhelpful": ("Not helpful", "Nicht hilfreich", "Pas utile", "No es útil", "Não é útil"),
    "too_many_files": (
        "A message takes at most {count} files and {size} MB.",
        "Eine Nachricht fasst höchstens {count} Dateien und {size} MB.",
        "Un message accepte au plus {count} fichiers et {size} Mo.",
        "Un mensaje admite como máximo {count} archivos y {size} MB.",
        "Uma mensagem aceita no máximo {count} arquivos e {size} MB.",
    ),
    "unreadable": (
        "{name} could not be read.", "{name} konnte nicht gelesen werden.",
        "Impossible de lire {name}.", "No se pudo leer {name}.", "Não foi possível ler {name}.",
    ),
    "files_lost": (
        "Your files were not sent. Please attach them again.",
        "Ihre Dateien wurden nicht gesendet. Bitte hängen Sie sie erneut an.",
        "Vos fichiers n’ont pas été envoyés. Veuillez les joindre à nouveau.",
        "Tus archivos no se enviaron. Vuelve a adjuntarlos.",
        "Seus arquivos não foram enviados. Anexe-os novamente.",
    ),
    "offline": (
        "There is no connection. Please try again when you are back online.",
        "Keine Verbindung. Bitte versuchen Sie es erneut, sobald Sie wieder online sind.",
        "Pas de connexion. Réessayez quand vous serez de nouveau en ligne.",
        "No hay conexión. Inténtalo de nuevo cuando vuelvas a tenerla.",
        "Sem conexão. Tente novamente quando estiver on-line.",
    ),
    "not_allowed": (
        "This chat is not open to you.", "Dieser Chat steht Ihnen nicht zur Verfügung.",
        "Ce chat ne vous est pas ouvert.", "Este chat no está disponible para ti.",
        "Este chat não está disponível para você.",
    ),
    "failed": (
        "Sorry, that did not work. Please try again later.",
        "Das hat leider nicht geklappt. Bitte versuchen Sie es später erneut.",
        "Désolé, cela n’a pas fonctionné. Veuillez réessayer plus tard.",
        "Lo sentimos, no ha funcionado. Inténtalo de nuevo más tarde.",
        "Desculpe, não funcionou. Tente novamente mais tarde.",
    ),
    "no_script": (
        "This chat needs JavaScript.", "Dieser Chat benötigt JavaScript.",
        "Ce chat nécessite JavaScript.", "Este chat necesita JavaScript.",
        "Este chat precisa de JavaScript.",
    ),
}
# fmt: on

LABELS = {
    language: dict(zip(_TABLE, column, strict=True))
    for language, column in zip(LANGUAGES, zip(*_TABLE.values(), strict=True), strict=True)
}
OF_THE_EMBED = ("chat", "unread", "close_chat", "loading", "not_loaded", "retry")
